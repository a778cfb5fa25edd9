# Scores an agent on a dataset in SWE-bench's format, and writes its predictions. demo.sh sets it up.
version: 2
name: evaluation
budget: {usd: 100}
params: {model: stand-in}
nodes:
  tasks:
    for_each: {from: {file: tasks.jsonl}, key: instance_id}
    max_parallel: 8
    # A task that is not resolved lowers the score. The run fails only if none is resolved.
    max_failures: 100000
    plan: task.yaml
    # A child gets these fields and no other, so the answer in `patch` stays here.
    params:
      repo: "{{ item.repo }}"
      commit: "{{ item.base_commit }}"
      image: "{{ item.image }}"
      problem: "{{ item.problem_statement }}"
    files: {tests: item.test_patch, must_fix: item.FAIL_TO_PASS, must_pass: item.PASS_TO_PASS}

  score:
    when: {ended: tasks}
    needs: {results: tasks.results, patches: tasks.patch, score.py: {file: score.py}}
    run: python3 "$BATON_INPUTS/score.py"
