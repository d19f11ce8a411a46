"""Clients that standard generators make from the specification. `make generators` installs them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.api.sample_models import PLANE, POINTS, predict_reference

DIRECTORY = Path(__file__).parent
SPECIFICATION = DIRECTORY.parents[1] / "openapi" / "openapi.json"
PYTHON_TOOLS = DIRECTORY / "toolchain" / ".venv" / "bin"
NODE_MODULES = DIRECTORY / "toolchain" / "node_modules"
# The JVM's optimising compiler would take longer than these programs run.
JVM_OPTION = "-XX:TieredStopAtLevel=1"
INPUTS = json.dumps({"training": PLANE, "points": POINTS})
MEAN, _ = predict_reference(POINTS)


def require_tools(directory, *executables):
    if not directory.is_dir():
        pytest.skip("the client generators are not installed: run `make generators`")
    for executable in executables:
        if not shutil.which(executable):
            pytest.skip(f"needs {executable} on PATH")


def run_tool(directory, *command):
    environment = os.environ | {
        "PATH": f"{PYTHON_TOOLS}{os.pathsep}{os.environ['PATH']}",
        "JAVA_OPTS": JVM_OPTION,
    }
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[:3000]
    return process.stdout


def test_the_python_client_type_checks_trains_and_predicts(server, tmp_path):
    require_tools(PYTHON_TOOLS)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')  # They only format the code.
    options = ["--meta", "none", "--config", "config.json"]
    run_tool(tmp_path, "openapi-python-client", "generate", "--path", SPECIFICATION, *options)
    # The generator skips an operation that it cannot handle, with only a warning.
    paths = json.loads(SPECIFICATION.read_text())["paths"].values()
    expected = {operation["operationId"] for path in paths for operation in path.values()}
    assert {module.stem for module in tmp_path.glob("*/api/*/[a-z]*.py")} == expected
    script = shutil.copy(DIRECTORY / "use_python_client.py", tmp_path)
    run_tool(tmp_path, "mypy", "--strict", "gpserve_client", script)
    output = run_tool(tmp_path, "python", script, server.url, INPUTS)
    assert_allclose(json.loads(output), MEAN, atol=1e-8)


def test_the_typescript_client_type_checks_trains_and_predicts(server, tmp_path):
    require_tools(NODE_MODULES, "node")
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    generator = NODE_MODULES / ".bin" / "openapi-typescript"
    run_tool(tmp_path, generator, SPECIFICATION, "--output", "schema.d.ts")
    script = shutil.copy(DIRECTORY / "use-typescript-client.ts", tmp_path)
    compiler = NODE_MODULES / "typescript-latest" / "bin" / "tsc"
    options = ["--strict", "--noEmit", "--module", "nodenext", "--types", "node"]
    run_tool(tmp_path, "node", compiler, *options, script)
    output = run_tool(tmp_path, "node", script, server.url, INPUTS)
    assert_allclose(json.loads(output), MEAN, atol=1e-8)


def test_the_java_client_compiles_trains_and_predicts(server, tmp_path):
    require_tools(PYTHON_TOOLS, "java", "javac")
    options = ["--generator-name", "java", "--library", "native", "--input-spec", SPECIFICATION]
    options += [
        "--global-property",
        "apiDocs=false,modelDocs=false,apiTests=false,modelTests=false",
    ]
    properties = "containerDefaultToNull=true,useSingleRequestParameter=true,openApiNullable=false"
    options += ["--additional-properties", properties]
    run_tool(tmp_path, "openapi-generator-cli", "generate", *options)
    # The generator's own archive has the client's dependencies, apart from this annotation.
    (archive,) = PYTHON_TOOLS.parent.glob("lib/*/site-packages/*/openapi-generator.jar")
    (tmp_path / "Generated.java").write_text(
        "package javax.annotation; public @interface Generated "
        '{ String[] value(); String date() default ""; String comments() default ""; }'
    )
    shutil.copy(DIRECTORY / "UseJavaClient.java", tmp_path)
    class_path = ["-cp", f"classes{os.pathsep}{archive}"]
    sources = tmp_path.rglob("*.java")
    run_tool(
        tmp_path, "javac", f"-J{JVM_OPTION}", "-proc:none", "-d", "classes", *class_path, *sources
    )
    output = run_tool(
        tmp_path, "java", JVM_OPTION, *class_path, "UseJavaClient", server.url, INPUTS
    )
    assert_allclose(json.loads(output), MEAN, atol=1e-8)
