# One repository's upgrade. It also runs alone: baton run upgrade.yaml --param repo=acme/billing
version: 2
name: upgrade
params: {repo: null, branch: main}
source: {connector: hub, repo: "{{ params.repo }}", rev: "{{ params.branch }}"}
result: change
agents:
  # For a real agent: {kind: claude-code}, and an `image`
  coder:
    kind: command
    run: |
      sed s/old_log/new_log/g app.sh > new && mv new app.sh
      echo '{"version": 1, "summary": "No call of old_log is left."}' > "$BATON_HANDOFF"
nodes:
  change:
    agent: coder
    role: implement
    prompt: Call new_log in place of old_log.
    # A repository that is up to date is no failure, and nothing is pushed to it.
    allow_no_change: true
    writes: [app.sh]
    verify: sh test.sh
    fix: 0
  ship:
    effect: {connector: hub, push: change, branch: baton/upgrade, message: Upgrade the logger}
