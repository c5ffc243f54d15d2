"""Installs qcade outside the checkout, from a wheel and from a git URL, and uses it."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SWEEP = 'env = "CartPole-v1"\nsteps = 500\n[search]\ntrials = 1\ngamma = [0.9]\n'


class Installation:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)

    def run(self, program, *words):
        command = [self.bin / program, *words]
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE).stdout

    def install(self, *words):
        self.run("pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", *words)

    def check_page(self):
        command = [self.bin / "qcade", "watch", "run", "--no-browser"]
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True) as watch:
            try:
                found = (re.search(r"http://\S+", line) for line in watch.stderr)
                address = next(filter(None, found))[0]
                fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
                files = re.findall(r'"/?([\w/]+\.(?:js|css))"', fetch(address).read().decode())
                assert files and all(fetch(urllib.parse.urljoin(address, x)).read() for x in files)
            finally:
                watch.terminate()

    def check(self):
        home = Path(
            self.run("python", "-c", "import qcade; print(qcade.__path__[0])").decode().strip()
        )
        assert self.folder in home.parents and (home / "py.typed").exists()
        assert list(home.parent.glob("qcade-*.dist-info/licenses/LICENSE"))
        self.run("qcade", "train", "CartPole-v1", "--steps", "2000", "--out", "run", "--overwrite")
        assert json.loads(self.run("qcade", "eval", "run", "--json"))["episodes"] == 20
        self.check_page()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        installation = Installation(folder)
        # Built from a copy, so that nothing left from an earlier build gets in.
        source = folder / "source"
        shutil.copytree(ROOT / "src/qcade", source / "src/qcade")
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        installation.run("pip", "wheel", "--quiet", "--no-deps", source)
        installation.install("torch")
        installation.install(f"{next(folder.glob('qcade-*.whl'))}[watch]")
        installation.check()
        (folder / "search.toml").write_text(SWEEP)
        installation.run("qcade", "sweep", "search.toml")
        installation.install("--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
        installation.check()
    print("The wheel and the git URL both install, train, evaluate and serve the page.")


if __name__ == "__main__":
    main()
