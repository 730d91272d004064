name: Paceline
description: Compare a pull request's models with those of its base, and block it if they got slower or wrong, or were not shown to be no worse.
inputs:
  config:
    description: The config file.
    default: config/config.yaml
  strict:
    description: Block on an inconclusive comparison too, even if it is within the margin.
    default: "false"
  name:
    description: It names the comment, the cache and the upload. Each use in a workflow needs its own.
    default: paceline
  python-version:
    description: The Python that runs Paceline.
    default: "3.11"
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install Paceline
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/paceline"
        "$RUNNER_TEMP/paceline/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: |
          results/cache
          results/history
          ~/.cache/huggingface/hub
        key: ${{ inputs.name }}-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-${{ runner.arch }}-
    # This step builds and runs the change's code, so it is not given the token.
    - name: Compare with the base
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
        STRICT: ${{ inputs.strict == 'true' && '--strict' || '' }}
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" ci --configfile "$CONFIG" ${STRICT:+"$STRICT"}
    - id: page
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        overwrite: true
        path: |
          results/report.html
          results/junit.xml
          results/*.csv
          results/logs
          results/measured/profile/**/*.gz
    - name: Comment
      if: ${{ !cancelled() }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        KEY: ${{ inputs.name }}
        PAGE: ${{ steps.page.outputs.artifact-url }}
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" comment --key "$KEY" --page "$PAGE"
    - name: Drop what the config no longer needs
      if: ${{ !cancelled() && hashFiles('results/report.html') }}
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
      run: |
        "$RUNNER_TEMP/paceline/bin/paceline" clean --configfile "$CONFIG" --configfile results/ci.yaml
    - if: ${{ !cancelled() && steps.cache.outputs.cache-primary-key }}
      uses: actions/cache/save@v4
      with:
        path: |
          results/cache
          results/history
          ~/.cache/huggingface/hub
        key: ${{ steps.cache.outputs.cache-primary-key }}
