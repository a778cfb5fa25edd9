# One task. Only the check gets the tests, and the history ends at the task's commit.
version: 2
name: task
params: {repo: null, commit: null, image: null, problem: null}
source: {connector: mirror, repo: "{{ params.repo }}", rev: "{{ params.commit }}", history: all}
defaults: {image: "{{ params.image }}", workdir: /testbed}
result: solve
agents:
  # For a real agent: {kind: claude-code}, in images that have it, and no `needs` below
  solver: {kind: command, run: sh "$BATON_INPUTS/agent.sh"}
nodes:
  solve:
    agent: solver
    role: implement
    needs: {agent.sh: {file: agent.sh}}
    prompt: "{{ params.problem }}"
    # One try, so that the agent learns nothing from the check.
    fix: 0
    verify:
      hidden: true
      needs: {tests.patch: files.tests}
      # The task's tests take the place of whatever the agent left in the same files.
      run: |
        set -e
        git apply --numstat "$BATON_INPUTS/tests.patch" | cut -f3 > /tmp/tests
        while IFS= read -r file; do git checkout -q HEAD -- "$file" 2>/dev/null || rm -f "$file"; done < /tmp/tests
        git apply "$BATON_INPUTS/tests.patch"
        python3 -m pytest --junitxml="$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml
      must_fix: files.must_fix
      must_pass: files.must_pass
