# Needs only Python and make: uv is installed into .tools, and the rest into .venv.
# .python-version says 3.14, because on 3.15 orjson has no wheel for glibc before 2.39, and
# tritonclient's dependencies have none at all. uv finds that Python, or fetches it.
PYTHON ?= python3
# Without cached bytecode every server and worker takes seconds longer to start.
unexport PYTHONDONTWRITEBYTECODE
UV := .tools/bin/uv
RUN := $(UV) run --frozen

.PHONY: serve install compile test generators lint openapi rehearse bench

serve: $(UV)
	$(RUN) --no-dev gpserve serve $(ARGS)

# Everything that the examples, the tests and the linters need.
install: $(UV)
	$(UV) sync --frozen --quiet

# Compiling first spares each test process and server from doing it at once.
compile: $(UV)
	$(RUN) python -c "from gpserve.model.warm_up import warm_up; warm_up()"

# Idle BLAS threads spin, and would starve the servers' low-priority training workers.
test: compile
	OPENBLAS_NUM_THREADS=1 $(RUN) pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# The OpenAPI generators, without which tests/generated_clients is skipped. Needs Node.js 26.
generators: $(UV)
	$(UV) sync --locked --quiet --project tests/generated_clients/toolchain
	npm ci --silent --ignore-scripts --prefix tests/generated_clients/toolchain

lint: $(UV)
	$(UV) lock --check
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports
	$(RUN) hadolint Dockerfile
	$(RUN) check-jsonschema --builtin-schema vendor.compose-spec docker/compose*.yaml
	$(RUN) kubernetes-validate --strict --quiet docker/kubernetes.yaml

# The client's methods and types, and the command line's flags, follow from the specification.
openapi: $(UV)
	$(RUN) python -m gpserve.api > openapi/openapi.json
	$(RUN) python -m tools.codegen

# Installs and starts the last commit as its users would: by the Dockerfile, a wheel and a git URL.
rehearse: $(UV)
	$(RUN) python .ci/rehearse.py

# Measures gpserve beside its peers and rewrites docs/benchmarks.md: see that page, or ARGS=--help.
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# libKriging and hetGPy have no wheels past Python 3.12, so they get an environment of their own.
.venv-bench/installed: uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-bench $(UV) sync --frozen --quiet --extra peers
	$(UV) venv --no-project --quiet --clear --python 3.12 .venv-peers
	$(UV) pip install --quiet --python .venv-peers 'pylibkriging>=1.2' 'hetgpy>=1.0' 'smt>=2.15' polars scipy
	touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14'
