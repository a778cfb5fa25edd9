# The same change over 40 modules, eight at a time, then one merged and tested tree. The agent is a script, so it needs
# no model. It gives up on two modules, which the merge leaves out and names.
#   BATON_WORKER__ALLOW_HOST=true baton run examples/forty-modules
#   baton diff last merged
# Or add `--image IMAGE` to run each node in a container that has git and a shell.
version: 2
source: project
agents:
  # For a real agent: {kind: claude-code}
  porter:
    kind: command
    run: |
      module="src/$BATON_ITEM"
      if grep -q Generated "$module"; then echo "$module is generated"; exit 1; fi
      sed 's/^echo /log /' "$module" > "$module.new"
      mv "$module.new" "$module"
      echo '{"version": 1, "summary": "It calls log now."}' > "$BATON_HANDOFF"
nodes:
  list:
    run: ls -1 src > "$BATON_OUTPUTS/modules.txt"

  port:
    for_each: list.outputs/modules.txt
    max_parallel: 8
    max_failures: 3
    agent: porter
    role: implement
    prompt: Make src/{{ item }} call log in place of echo.
    writes: ["src/{{ item }}"]
    verify: grep '^log ' "src/$BATON_ITEM"

  # If this check fails, Baton finds the module that broke it, and prints the command that redoes that one.
  merged:
    merge: [port]
    verify:
      run: sh check > "$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml

  summary:
    needs: {patch: merged.patch}
    run: git apply --stat "$BATON_INPUTS/patch" > "$BATON_OUTPUTS/summary.txt"
