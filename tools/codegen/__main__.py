import json

from tools.codegen import ROOT, generate_sources

document = json.loads((ROOT / "openapi" / "openapi.json").read_bytes())
for path, source in generate_sources(document).items():
    (ROOT / "service" / "gpserve" / path).write_text(source, encoding="utf-8")
