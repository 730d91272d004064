on: {pull_request: , push: {branches: [main]}}
permissions: {contents: read, pull-requests: write}
jobs:
  paceline:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/paceline@main
        with: {config: config/config.yaml}
