# The same upgrade in every repository of a list, with one approval for all. demo.sh sets it up.
version: 2
name: upgrade-many
budget: {usd: 50}
nodes:
  each:
    for_each: {from: {file: repos.csv}, key: repo}
    max_parallel: 10
    max_failures: 1
    plan: upgrade.yaml
    params: {repo: "{{ item.repo }}", branch: "{{ item.branch }}"}
