on:
  pull_request: {types: [opened, synchronize, reopened, labeled, unlabeled]}
  merge_group:
  push: {branches: [main]}
jobs:
  paceline:
    if: github.event_name != 'push'
    runs-on: ubuntu-latest
    permissions: {contents: read, pull-requests: write}
    steps:
      - {uses: actions/checkout@v5, with: {persist-credentials: false, lfs: true}}
      - {uses: OWNER/paceline@main, with: {config: config/config.yaml}}
  history:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    permissions: {contents: write}
    steps:
      - {uses: actions/checkout@v5, with: {persist-credentials: false, lfs: true}}
      - {uses: OWNER/paceline@main, with: {config: config/config.yaml}}
