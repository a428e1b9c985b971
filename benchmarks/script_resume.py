"""Kill each script in scripts/ twice under `runner train`, and compare its weights with those of an undisturbed run.

python benchmarks/script_resume.py [NAME ...]
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import runner
from runner.errors import RunnerError

SCRIPTS = Path(__file__).with_name("scripts")
RUNNER = (sys.executable, "-m", "runner")
CHECKPOINTS = "hooks.checkpoint.every_steps=17"  # so that most lie inside an epoch


def steps_of(folder):
    try:
        return sum(stage["step"] for stage in runner.load_run(folder).stats["stages"])
    except (RunnerError, OSError):
        return 0


def kill_at(command, folder, step):
    """Run the command until the run has come to `step`. Returns whether it was still running then."""
    process = subprocess.Popen(command, cwd=folder.parent, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and steps_of(folder) < step:
        time.sleep(0.02)
    was_running = process.poll() is None
    process.kill()
    process.wait()
    return was_running and runner.load_run(folder).status == "crashed"


def compare(script, place):
    shutil.copy(script, place)
    whole, killed = place / "whole", place / "killed"
    train, resume = (*RUNNER, "train", script.name, CHECKPOINTS, "--run-dir"), (*RUNNER, "resume", killed)
    subprocess.run([*train, whole], cwd=place, check=True, capture_output=True)
    total = steps_of(whole)
    kills = kill_at([*train, killed], killed, 0.25 * total) + kill_at(resume, killed, 0.55 * total)
    subprocess.run(resume, cwd=place, check=True, capture_output=True)
    first, second = (runner.load_run(each).stats for each in (whole, killed))
    hashes = [[stage["weights_sha256"] for stage in each["stages"]] for each in (first, second)]
    is_same = hashes[0] == hashes[1] and first["logged"] == second["logged"] and first["test"] == second["test"]
    return {"stages": len(hashes[0]), "steps": total, "kills": kills, "same": is_same, "inexact": second["inexact"]}


if __name__ == "__main__":
    for script in [SCRIPTS / f"{name}.py" for name in sys.argv[1:]] or sorted(SCRIPTS.glob("*.py")):
        with tempfile.TemporaryDirectory() as place:
            try:
                print(f"{script.stem:16}", json.dumps(compare(script, Path(place))), flush=True)
            except subprocess.CalledProcessError as error:
                print(f"{script.stem:16} failed: {error.stderr.decode()[-1500:]}", flush=True)
