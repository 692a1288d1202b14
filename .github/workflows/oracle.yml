# NOT YET RUN. The Oracle suite against two Oracle Free databases, with nodes that have only the grants of
# `redoferry check --sql`. The suite includes `redoferry selftest`, whose report is in the log.
name: Oracle Free (not yet run)

on: workflow_dispatch

permissions:
  contents: read

jobs:
  suite:
    name: ${{ matrix.where }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
          - { where: in the PDB, login: least, other_selftest: from_the_root }
          - { where: from the root, login: root, other_selftest: in_the_database }
    env:
      REDOFERRY_TEST_LOGIN: ${{ matrix.login }}
      REDOFERRY_TEST_SOURCE: 127.0.0.1:15211/FREEPDB1
      REDOFERRY_TEST_TARGET: 127.0.0.1:15212/FREEPDB1
      REDOFERRY_TEST_SOURCE_ROOT: 127.0.0.1:15211/FREE
      REDOFERRY_TEST_TARGET_ROOT: 127.0.0.1:15212/FREE
      REDOFERRY_TEST_PDB: FREEPDB1
      REDOFERRY_TEST_USER: FERRY
      # The databases listen on loopback, and end with the job.
      REDOFERRY_TEST_PASSWORD: Ferry_lab_1
      OTHER_SELFTEST: ${{ matrix.other_selftest }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: rustup update stable && cargo test --test oracle --test apply --no-run
      - name: Start the databases
        run: docker compose -f lab/oracle-free/compose.yaml up --wait
      - name: Run selftest
        run: cargo test --test oracle -- --ignored --nocapture selftest::it_passes --skip "$OTHER_SELFTEST"
      - name: Run the suite
        if: ${{ !cancelled() }}
        run: >-
          cargo test --no-fail-fast --test oracle --test apply -- --ignored --test-threads=1
          --skip purged --skip lab_ --skip postgres --skip selftest:: --skip walkthrough::
      - name: Show the databases' logs
        if: ${{ failure() }}
        run: docker compose -f lab/oracle-free/compose.yaml logs --tail 200
