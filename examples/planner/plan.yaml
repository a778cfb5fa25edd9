# A planner splits a job into subtasks, each runs as a child, and their changes are merged and tested together. The
# agents are scripts, so it needs no model.
#   BATON_WORKER__ALLOW_HOST=true baton run examples/planner
#   baton diff last merged
version: 2
name: planner
source: project
agents:
  # For a real agent: {kind: claude-code}, and an `image` here and in subtask.yaml
  planner:
    kind: command
    run: |
      for page in $(grep -l colour pages/*); do
        echo "{\"name\": \"${page#pages/}\", \"page\": \"$page\", \"task\": \"Write color for colour.\"}"
      done > "$BATON_OUTPUTS/subtasks.jsonl"
      echo '{"version": 1, "summary": "One subtask for each page that has the word."}' > "$BATON_HANDOFF"
nodes:
  split:
    agent: planner
    role: explore
    prompt: The pages are to use American spelling. List one subtask for each page that must change.
    writes: []
    # A list that cannot be used costs the planner a round, and starts nothing.
    fix: 1

  work:
    for_each: {from: split.outputs/subtasks.jsonl, key: name}
    plan: subtask.yaml
    params: {page: "{{ item.page }}", task: "{{ item.task }}"}

  merged:
    merge: [work]
    verify: "! grep -r colour pages"
