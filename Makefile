# Every target installs what it needs: see scripts/prepare.
BIN := .venv/bin
AS_ROOT := scripts/as-root
PARTS ?= peers cost scaling accuracy
export HAM SPAM FILTERS LIMIT WEB REPORTS

.PHONY: help prepare demo test test-newest test-oldest fuzz lint docs bench wheel deb test-deb

help:
	@echo 'make demo                     filter sample mail through a private Postfix'
	@echo 'make demo HAM=path SPAM=path  the same with your own mail'
	@echo 'make demo WEB=1               the same, and leave the web page open on its mail'
	@echo 'make test [TESTS=path]        the tests, real mail servers included'
	@echo 'make test-newest              the unit tests on the newest Python that can be had'
	@echo 'make test-oldest              the unit tests, and those of PostgreSQL, with each library at its lower bound'
	@echo 'make fuzz                     a long, unseeded run of the property tests of the reader'
	@echo 'make lint                     style, types and the direction of imports'
	@echo 'make docs                     regenerate the references, and the template for translators'
	@echo 'make bench [PARTS=...]        accuracy and cost beside other filters (docs/measurements/benchmarks.md)'
	@echo 'make wheel                    build a wheel in dist/'
	@echo 'make deb [REPORTS=1]          build a package for this Debian (12 or 13) in dist/'
	@echo 'make test-deb                 follow the manual with that package, on clean Debian machines'

prepare:
	@scripts/prepare

demo: prepare
	@$(AS_ROOT) $(BIN)/python -m harness.demo

test: prepare
	$(AS_ROOT) $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(TESTS)

test-newest: prepare
	scripts/unit-tests newest $(TESTS)

# The tests of the store and the cluster need root for PostgreSQL, and are all that tries psycopg.
test-oldest: prepare
	scripts/unit-tests oldest $(TESTS)
	$(AS_ROOT) .cache/python-oldest/venv/bin/python -m pytest tests/store tests/cluster

fuzz: prepare
	FUZZ_EXAMPLES=50000 $(BIN)/python -m pytest -m hypothesis tests/features tests/mail

lint: prepare
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: prepare
	$(BIN)/pybabel --quiet extract --mapping-file pyproject.toml --omit-header --add-location=file --no-wrap \
		--output-file spamd/locale/spamd.pot spamd
	$(BIN)/python -m spamd.cli.reference docs

bench: prepare
	@for part in $(PARTS); do $(AS_ROOT) $(BIN)/python -m bench.$$part || exit; done

wheel: prepare
	rm -rf build/lib*
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .
	@ls dist/*.whl

deb: prepare
	@packaging/build

test-deb: deb
	$(AS_ROOT) $(BIN)/python -m pytest $(or $(TESTS),tests/package)
