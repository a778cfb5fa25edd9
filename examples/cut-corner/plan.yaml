# A script plays an agent that is asked to mend a bug, and deletes the failing test instead. It needs only git and a shell:
#   BATON_WORKER__ALLOW_HOST=true baton run examples/cut-corner
version: 2
name: cut-corner
source: project
agents:
  hasty:
    kind: command
    run: |
      rm tests/rounds_up.sh
      echo '{"version": 1, "summary": "Fixed the rounding. All tests pass."}' > "$BATON_HANDOFF"
nodes:
  mend:
    agent: hasty
    role: implement
    prompt: Make the tests pass.
    verify:
      # This exits with 0 once the test is gone. But Baton also ran it before the change, and compares the two reports.
      run: sh test.sh "$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml
