# Each weeknight, upgrades what requirements.in lists and keeps one pull request up to date. It uses no model.
#   baton trigger add examples/pull-requests/bump.yaml
#   baton trigger fire bump
version: 2
name: bump
on:
  schedule: {cron: "0 3 * * 1-5", timezone: Europe/Paris}
source: {connector: hub, repo: acme/app, rev: main}
defaults: {image: baton-agent, timeout: 15m}
nodes:
  bump:
    run: |
      python3 -m venv "$HOME/tools"
      "$HOME/tools/bin/pip" install -q pip-tools
      "$HOME/tools/bin/pip-compile" -q --upgrade requirements.in
    network: [pypi.org, files.pythonhosted.org]
    writes: [requirements.txt]
    verify:
      run: |
        python3 -m venv "$HOME/env"
        "$HOME/env/bin/pip" install -q -r requirements.txt
        "$HOME/env/bin/python" junit.py "$BATON_OUTPUTS/junit.xml"
      network: [pypi.org, files.pythonhosted.org]
      report: outputs/junit.xml

  ship:
    effect:
      connector: hub
      push: bump
      branch: baton/dependencies
      message: Upgrade the dependencies
      # A night with nothing new asks nobody, and a person's commit on the branch is never dropped.
      update: true
      pull_request: {title: Upgrade the dependencies}
