# Reads a dataset from a catalogue, has an agent propose a note, and appends it once a person approves.
version: 2
name: catalogue-note
params:
  urn: urn:li:dataset:(urn:li:dataPlatform:hive,orders,PROD)
  task: Say how this dataset is connected.

agents:
  # A script stands in for the model, so this needs no key. With a real one: {kind: claude-code, model: MODEL}
  analyst:
    kind: command
    run: |
      count=$(grep -c '"entity": {' "$BATON_INPUTS/lineage" || true)
      cat > "$BATON_HANDOFF" <<END
      {"version": 1, "summary": "Counted the dataset's neighbours.",
       "proposal": {"text": "Directly connected to $count other datasets.", "cites": ["entity", "upstream", "downstream"]}}
      END

nodes:
  facts:
    read:
      connector: catalogue
      calls:
        entity: {tool: get_entities, args: {urns: "{{ params.urn }}"}}
        schema: {tool: list_schema_fields, args: {urn: "{{ params.urn }}"}}
  lineage:
    read:
      connector: catalogue
      calls:
        upstream: {tool: get_lineage, args: {urn: "{{ params.urn }}", upstream: true}}
        downstream: {tool: get_lineage, args: {urn: "{{ params.urn }}", upstream: false}}
  propose:
    agent: analyst
    role: explore
    needs: {facts: facts.evidence, lineage: lineage.evidence}
    prompt: "{{ params.task }}"
  write:
    effect: {connector: catalogue, append: propose.handoff, target: "{{ params.urn }}"}
