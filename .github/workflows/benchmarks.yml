# Compares a pull request's benchmarks with those of its base, and posts the table on it.
name: Benchmarks

on: pull_request

permissions: {}

concurrency:
  group: benchmarks-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  # This job runs the pull request's code, so it can write nothing. The `if` skips honest forks
  # only, since a fork can edit it away: docs/benchmarks.md says what protects the runner.
  compare:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: scripts/compare-revisions "$BASE" HEAD
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: comparison
          path: build/comparison
          if-no-files-found: error

  # This job can write, so it runs nothing from the repository.
  comment:
    needs: compare
    if: ${{ !cancelled() && needs.compare.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: comparison
      - run: gh pr comment "$NUMBER" --body-file comparison.md --edit-last --create-if-none
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
