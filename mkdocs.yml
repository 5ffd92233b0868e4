site_name: whobroke
site_description: Finds the agent, tool or model that broke, from the traces that you already have.
site_dir: build/site
theme:
  name: readthedocs
strict: true
validation:
  anchors: warn
nav:
  - Contents: README.md
  - Start: [quickstart.md, concepts.md]
  - Send data: [traces.md, recording.md, pull.md, send-to-both.md, privacy.md]
  - Monitor: [signals.md, your-signals.md, thresholds.md, rules.md, alerts.md]
  - Diagnose: [check.md, explain.md, findings.md, pages.md, review.md]
  - Fix and prevent: [fixes.md, replay.md, contracts.md, guards.md, fallbacks.md]
  - Evaluate: [evals.md, judges.md, gates.md]
  - Operate: [service.md, store.md, sizing.md, cluster.md, deploys.md]
  - Reference: [commands.md, settings.md, built-in-signals.md, json.md, api.md]
  - Background: [method.md, accuracy.md, performance.md, tutorial.md]
  - Contribute: [contributing.md, layout.md]
