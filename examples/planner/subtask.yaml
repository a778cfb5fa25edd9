# One subtask. It has no `source`, so it has its parent's.
version: 2
name: subtask
params: {page: null, task: null}
result: change
agents:
  writer:
    kind: command
    run: |
      sed s/colour/color/g "$BATON_PARAM_PAGE" > new && mv new "$BATON_PARAM_PAGE"
      echo '{"version": 1, "summary": "The page says color."}' > "$BATON_HANDOFF"
nodes:
  change:
    agent: writer
    role: implement
    prompt: "In {{ params.page }}: {{ params.task }}"
    writes: ["{{ params.page }}"]
    verify: grep color "$BATON_PARAM_PAGE"
    fix: 0
