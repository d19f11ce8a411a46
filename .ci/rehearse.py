"""Installs the last commit by each supported method, and checks that it trains and predicts.

There is no Docker engine in CI, so the Dockerfile's own instructions are run in an empty directory
that replaces the image's root.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

REPOSITORY = Path(__file__).resolve().parents[1]
UV = REPOSITORY / ".tools" / "bin" / "uv"
PYTHON = Path(sys.base_prefix, "bin", "python3")
API_KEY = "rehearsal"


def build_clean_environment(directory: Path) -> dict[str, str]:
    """Return an environment with only a bare Python and the caller's package-index settings."""
    (bin_directory := directory / "bin").mkdir()
    (bin_directory / "python").symlink_to(PYTHON)
    inherited_names = re.compile(
        r"HOME$|PIP_|UV_(INDEX|DEFAULT_INDEX|CACHE)|.*(PROXY|CERT|CA_BUNDLE)", re.I
    )
    inherited = {name: value for name, value in os.environ.items() if inherited_names.match(name)}
    return inherited | {"PATH": f"{bin_directory}:{os.defpath}"}


def parse_instructions(dockerfile: str, root: Path) -> list[list[str]]:
    text = re.sub(r"/(opt|var)/", rf"{root}/\1/", dockerfile.replace("\\\n", " "))
    return [line.split(maxsplit=1) for line in text.splitlines() if line and line[0] != "#"]


def check_dockerfile(source: Path, root: Path) -> None:
    base_environment = build_clean_environment(root)
    environment, working_directory, commands = dict(base_environment), root, {}
    for kind, arguments in parse_instructions((source / "Dockerfile").read_text(), root):
        match kind:
            case "FROM":
                environment = dict(base_environment)
                # A later stage must not see the earlier one's sources.
                if working_directory != root:
                    shutil.rmtree(working_directory)
                    working_directory = root
            case "ENV":
                arguments = arguments.replace("$PATH", environment["PATH"])
                environment |= dict(pair.split("=", 1) for pair in shlex.split(arguments))
            case "WORKDIR":
                (working_directory := Path(arguments)).mkdir(parents=True, exist_ok=True)
            case "COPY" if not arguments.startswith("--from="):
                *names, target = arguments.split()
                subprocess.run(
                    ["cp", "-R", *names, working_directory / target], cwd=source, check=True
                )
            case "RUN":
                # The image's user account is not created here.
                command = re.sub(r"useradd .*?&&| -[og] \d+", "", arguments)
                subprocess.run(
                    command, shell=True, cwd=working_directory, env=environment, check=True
                )
            case "CMD" | "HEALTHCHECK":
                commands[kind] = json.loads(arguments[arguments.index("[") :])
            case _:
                assert kind in ("COPY", "USER", "VOLUME", "EXPOSE"), (
                    f"unsupported instruction {kind}"
                )
    compiled = set(root.glob("var/cache/**/*.nbc"))
    run_smoke_test(commands["CMD"], working_directory, environment, commands["HEALTHCHECK"])
    assert compiled, "the build compiled nothing"
    assert set(root.glob("var/cache/**/*.nbc")) == compiled, "the build left code to compile"


def check_wheel_and_git_url(source: Path, root: Path) -> None:
    """Both install the same files, so one of them is started: a first start has to compile."""
    environment = build_clean_environment(root)
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", root, source], check=True)
    from_wheel, from_git = root / "wheel", root / "git"
    install_requirement(str(next(root.glob("*.whl"))), from_wheel, environment)
    install_requirement(f"gpserve @ git+{source.as_uri()}", from_git, environment)
    assert read_installation(from_git) == read_installation(from_wheel), "the installs differ"
    run_smoke_test([from_wheel / "bin" / "gpserve", "serve"], root, environment)


def install_requirement(requirement: str, venv: Path, environment: dict[str, str]) -> None:
    for arguments in (
        ["venv", "--python", PYTHON, venv],
        ["pip", "install", "--python", venv, requirement],
    ):
        subprocess.run([UV, "--quiet", *arguments], cwd=venv.parent, env=environment, check=True)


def read_installation(venv: Path) -> tuple[set[str], dict[Path, bytes]]:
    """The names of the installed packages and commands, and the content of gpserve's files."""
    (site_packages,) = venv.glob("lib/*/site-packages")
    names = {path.name for path in (*site_packages.glob("*.dist-info"), *venv.glob("bin/*"))}
    files = (path for path in site_packages.glob("gpserve/**/*") if path.is_file())
    return names, {path.relative_to(site_packages): path.read_bytes() for path in files}


def run_smoke_test(
    command: list,
    working_directory: Path,
    environment: dict[str, str],
    health_command: list | None = None,
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    server_settings = {
        "GPSERVE_HOST": "127.0.0.1",
        "GPSERVE_PORT": port,
        "GPSERVE_API_KEY": API_KEY,
    }
    environment = environment | server_settings
    server = subprocess.Popen(command, cwd=working_directory, env=environment)
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", auth=("", API_KEY), timeout=60, trust_env=False
        ) as http:
            wait_until_ready(http, server)
            if health_command:
                subprocess.run(health_command, env=environment, check=True)
            rows = "".join(f"{x},{x * x}\n" for x in range(10))
            http.post("/v1/models?name=square&target=y", content="x,y\n" + rows).raise_for_status()
            prediction = http.post("/v1/models/square/predict", json={"X": [2.5]}).json()
            assert abs(prediction["mean"][0] - 6.25) < 0.1, prediction
            for path in ("/", "/docs", "/swagger/swagger-ui.css", "/openapi.json"):
                http.get(path).raise_for_status()
        server.terminate()
        assert server.wait(60) == 0, "SIGTERM did not give exit code 0"
    finally:
        server.kill()


def wait_until_ready(http: httpx.Client, server: subprocess.Popen) -> None:
    deadline = time.monotonic() + 300
    while True:
        try:
            http.get("/readyz").raise_for_status()
            return
        except httpx.HTTPError:
            assert server.poll() is None and time.monotonic() < deadline, "/readyz never succeeded"
            time.sleep(0.5)


def main() -> None:
    with TemporaryDirectory(prefix="gpserve-rehearsal-") as name, ThreadPoolExecutor(2) as pool:
        source = Path(name, "source")
        subprocess.run(
            ["git", "-c", "advice.detachedHead=false", "clone", "--quiet", REPOSITORY, source],
            check=True,
        )

        def run_check(check) -> str:
            (root := Path(name, check.__name__)).mkdir()
            check(source, root)
            return check.__name__

        for check in pool.map(run_check, (check_dockerfile, check_wheel_and_git_url)):
            print(f"{check} passed: the server starts, trains and predicts.")


if __name__ == "__main__":
    main()
