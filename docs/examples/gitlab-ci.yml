# Add these jobs to .gitlab-ci.yml. A scheduled pipeline compares the last commit with the one before.
paceline:
  image: python:3.11
  rules: [{if: $CI_MERGE_REQUEST_IID}, {if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH}]
  variables: {HF_HOME: $CI_PROJECT_DIR/results/hub}
  cache: {key: paceline, paths: [results/cache, results/hub], when: always}
  script:
    - pip install git+URL_OF_THIS_REPOSITORY
    - case ",$CI_MERGE_REQUEST_LABELS," in *,paceline-accept,*) accept=--accept-policy ;; esac
    - '[ -n "$CI_MERGE_REQUEST_IID" ] || accept=--accept-policy'
    - paceline ci $accept
  artifacts:
    when: always
    paths: [results/report.html, results/summary.md, results/history]
    reports: {junit: results/junit.xml}
paceline-report:
  image: python:3.11
  needs: [paceline]
  rules:
    - {if: $CI_MERGE_REQUEST_IID, when: always}
    - {if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH, when: always}
  environment: {name: paceline, action: access}
  script:
    - pip install git+URL_OF_THIS_REPOSITORY
    - paceline comment --page "$CI_PIPELINE_URL"
    - '[ -n "$CI_MERGE_REQUEST_IID" ] || paceline history --push paceline-history'
