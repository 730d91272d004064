name: Paceline
description: Compare a pull request's models with those of its base, and block it if they got slower or wrong, or were not shown to be no worse.
inputs:
  config:
    description: The config file, from the project's folder.
    default: config/config.yaml
  working-directory:
    description: The project's folder.
    default: .
  strict:
    description: Block on an inconclusive comparison too, even if it is within the margin.
    default: "false"
  cores:
    description: The cores to use. Empty means all.
    default: ""
  name:
    description: It names the comment, the cache, the upload and the history's branch. Each use in a workflow needs its own.
    default: paceline
  cache:
    description: Keep environments and models in GitHub's cache. A runner of your own can set PACELINE_CACHE instead.
    default: "true"
  history:
    description: Keep the history on the branch NAME-history.
    default: "true"
  python-version:
    description: The Python that runs Paceline.
    default: "3.11"
  token:
    description: The token that fetches the base, writes the comment and pushes the history.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    # Away from GitHub's own runners, this Python finds its library only by the search path.
    - id: install
      name: Install Paceline
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        FOLDER: ${{ inputs.working-directory }}
        IS_MAIN: ${{ github.ref_name == github.event.repository.default_branch || github.event_name == 'schedule' }}
      run: |
        LD_LIBRARY_PATH="$(dirname "$(dirname "$PYTHON")")/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        export LD_LIBRARY_PATH
        [ "$FOLDER" = . ] && prefix="" || prefix="${FOLDER%/}/"
        printf 'libraries=%s\nmain=%s\nfolder=%s\n' "$LD_LIBRARY_PATH" "$IS_MAIN" "${prefix#./}" >>"$GITHUB_OUTPUT"
        "$PYTHON" -I -m venv "$RUNNER_TEMP/paceline"
        "$RUNNER_TEMP/paceline/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: cache
      if: ${{ inputs.cache == 'true' }}
      uses: actions/cache/restore@v5
      with:
        path: |
          ${{ steps.install.outputs.folder }}results/cache
          ${{ steps.install.outputs.folder }}results/history
          ~/.cache/huggingface/hub
        key: ${{ inputs.name }}-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-${{ runner.arch }}-
    # In a container job, another user owns the checkout, which git refuses unless it is called safe.
    - id: fetch
      name: Fetch the base and the history
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        GIT_CONFIG_COUNT: "1"
        GIT_CONFIG_KEY_0: safe.directory
        GIT_CONFIG_VALUE_0: "*"
        GITHUB_TOKEN: ${{ inputs.token }}
        HISTORY: ${{ inputs.history == 'true' && format('{0}-history', inputs.name) || '' }}
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" fetch
        [ -z "$HISTORY" ] || "$RUNNER_TEMP/paceline/bin/paceline" history --pull "$HISTORY"
    # This step builds and runs the change's code, so it is not given the token.
    - id: compare
      name: Compare with the base
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        GIT_CONFIG_COUNT: "1"
        GIT_CONFIG_KEY_0: safe.directory
        GIT_CONFIG_VALUE_0: "*"
        CONFIG: ${{ inputs.config }}
        CORES: ${{ inputs.cores }}
        STRICT: ${{ inputs.strict == 'true' && '--strict' || '' }}
        ACCEPT: ${{ (contains(github.event.pull_request.labels.*.name, 'paceline-accept') || steps.fetch.outputs.accepted == 'true' || steps.install.outputs.main == 'true') && '--accept-policy' || '' }}
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" ci --configfile "$CONFIG" ${STRICT:+"$STRICT"} ${ACCEPT:+"$ACCEPT"} ${CORES:+--cores "$CORES"}
    - id: page
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.name }}
        overwrite: true
        path: |
          ${{ steps.install.outputs.folder }}results/report.html
          ${{ steps.install.outputs.folder }}results/junit.xml
          ${{ steps.install.outputs.folder }}results/*.csv
          ${{ steps.install.outputs.folder }}results/logs
          ${{ steps.install.outputs.folder }}results/measured/profile/**/*.gz
    - id: comment
      name: Comment
      if: ${{ !cancelled() }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        GITHUB_TOKEN: ${{ inputs.token }}
        KEY: ${{ inputs.name }}
        PAGE: ${{ steps.page.outputs.artifact-url }}
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" comment --key "$KEY" --page "$PAGE"
    - id: history
      name: Keep the history
      if: ${{ !cancelled() && inputs.history == 'true' && steps.install.outputs.main == 'true' }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        GIT_CONFIG_COUNT: "1"
        GIT_CONFIG_KEY_0: safe.directory
        GIT_CONFIG_VALUE_0: "*"
        GITHUB_TOKEN: ${{ inputs.token }}
        HISTORY: ${{ inputs.name }}-history
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" history --push "$HISTORY" ||
          echo "::warning::The history was not pushed. The job needs the permission contents: write."
    # A pull request reads main's cache. If each saved its own, they would evict that one.
    - id: clean
      name: Drop what the config no longer needs
      if: ${{ !cancelled() && steps.cache.outputs.cache-primary-key && (steps.install.outputs.main == 'true' || !steps.cache.outputs.cache-matched-key) }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        GIT_CONFIG_COUNT: "1"
        GIT_CONFIG_KEY_0: safe.directory
        GIT_CONFIG_VALUE_0: "*"
      run: |
        [ ! -f results/report.html ] || "$RUNNER_TEMP/paceline/bin/paceline" clean --configfile results/ci.yaml
    - if: ${{ !cancelled() && steps.clean.outcome != 'skipped' }}
      uses: actions/cache/save@v5
      with:
        path: |
          ${{ steps.install.outputs.folder }}results/cache
          ${{ steps.install.outputs.folder }}results/history
          ~/.cache/huggingface/hub
        key: ${{ steps.cache.outputs.cache-primary-key }}
