# One agent finds out why a test fails, a second mends it, and a third reviews the change. It needs Docker and a key:
#   docker build -t baton-agent - < deploy/agent.Dockerfile
#   baton run examples/fix-a-test/plan.yaml
version: 2
name: fix-a-test
source: project
defaults: {image: baton-agent, timeout: 15m}
budget: {usd: 5}
agents:
  coder: {kind: claude-code}    # or codex
nodes:
  explore:
    agent: coder
    role: explore
    prompt: Find out why `python3 -m unittest` fails.
    consumes: [{path: test_slug.py}]
    writes: []

  implement:
    agent: coder
    role: implement
    needs: {findings: explore.handoff}
    prompt: Make `python3 -m unittest` pass.
    # So the tests are out of reach.
    writes: [slug.py]
    verify:
      run: python3 junit.py "$BATON_OUTPUTS/junit.xml"
      # Baton reads which tests ran, so one that is skipped, or never reached, does not count as passed.
      report: outputs/junit.xml
      must_fix: ["*::test_punctuation_leaves_no_stray_dash"]
    review: {agent: coder, prompt: Fail a change that works only for the inputs in the tests.}
    # A failed check or review starts a fix round, twice at most.
    fix: 2
