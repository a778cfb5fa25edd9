# Any program can be an agent. This one is mini-swe-agent. It needs Docker and OPENAI_API_KEY:
#   docker build -t baton-mini examples/mini-swe-agent
#   baton run examples/mini-swe-agent/plan.yaml
version: 2
name: mini-swe-agent
source: ../fix-a-test/project
defaults: {image: baton-mini, timeout: 15m}
budget: {usd: 2}
agents:
  mini:
    kind: command
    model: openai/gpt-5-mini
    # Its client library finds Baton's gateway in $OPENAI_BASE_URL and $OPENAI_API_KEY.
    run: |
      export MSWEA_CONFIGURED=true MSWEA_COST_TRACKING=ignore_errors LITELLM_LOCAL_MODEL_COST_MAP=True
      mini --model "$BATON_MODEL" --yolo --exit-immediately --task "$(cat "$BATON_MISSION")" \
        --output "$BATON_OUTPUTS/trajectory.json"
      # It exits with 0 at its own limits too, so its result is read from the trajectory.
      python3 -c '
      import json, sys
      status = json.load(open(sys.argv[1]))["info"]["exit_status"]
      sys.exit(0 if status == "Submitted" else f"mini-swe-agent ended with {status}")
      ' "$BATON_OUTPUTS/trajectory.json"
nodes:
  implement:
    agent: mini
    role: implement
    prompt: Make `python3 -m unittest` pass.
    writes: [slug.py]
    verify:
      run: python3 junit.py "$BATON_OUTPUTS/junit.xml"
      # Baton reads which tests ran, so one that is skipped, or never reached, does not count as passed.
      report: outputs/junit.xml
      must_fix: ["*::test_punctuation_leaves_no_stray_dash"]
    fix: 1
