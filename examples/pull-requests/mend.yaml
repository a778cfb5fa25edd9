# When CI fails on a commit that Baton pushed, an agent reads the end of the log and adds a commit to that branch.
#   baton trigger add examples/pull-requests/mend.yaml
version: 2
name: mend
on:
  # After two rounds on one branch, it is a person's turn.
  checks_failed: {connector: hub, repos: ["acme/*"], max_rounds: 2}
params: {repo: null, branch: null, rev: null, body: null}
source: {connector: hub, repo: "{{ params.repo }}", rev: "{{ params.rev }}"}
defaults: {image: baton-agent, timeout: 15m}
budget: {usd: 5}
agents:
  coder: {kind: claude-code}
nodes:
  mend:
    agent: coder
    role: fix
    prompt: |
      These checks failed. Mend the cause.

      {{ params.body }}
    writes: [slug.py]
    verify:
      run: python3 junit.py "$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml
    fix: 2

  ship:
    effect: {connector: hub, push: mend, branch: "{{ params.branch }}", message: Mend the failed checks}
