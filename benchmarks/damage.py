"""Deletes, empties and corrupts each file under `state/` in turn, and runs a night after each.

python -m benchmarks.damage [--kinds] [--only TEXT]
"""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.damage import DAMAGES, files_of, night_after, one_of_each_kind, restored
from harness.projects import small_project
from orchestration.execute import execute


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", action="store_true", help="only one file of each kind")
    parser.add_argument("--only", default="", help="only the paths that hold this text")
    options, outcomes = parser.parse_args(), Counter[str]()
    with TemporaryDirectory() as scratch:
        os.environ["BENTOML_HOME"] = str(Path(scratch, "bentoml"))
        project = small_project(Path(scratch, "project"))
        execute(project, "nightly", allow_unvalidated=True)
        files = one_of_each_kind(project).values() if options.kinds else files_of(project)
        for file in (file for file in files if options.only in str(file)):
            for name, damage in DAMAGES.items():
                start = time.process_time()
                with restored(project):
                    try:
                        said = night_after(project, damage, file)
                        outcomes["healed" if said == "healed" else "message"] += 1
                    except Exception as error:
                        said = f"FAILED with {error!r:.500}"
                        outcomes["failed"] += 1
                path, seconds = file.relative_to(project.state), time.process_time() - start
                print(f"{path} {name} ({seconds:.0f} s): {said}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)


if __name__ == "__main__":
    main()
