"""A team's throwaway repository, with a base and a change."""

import contextlib
import subprocess
import sys
from pathlib import Path

import uv
import yaml

from paceline.commands.ci import run
from paceline.prepare.lock import lock_of
from paceline.workflow.loading import load_config, plan_project
from tests import plants
from tests.projects import Folder

CONFIG = Path("config/config.yaml")


def pyproject(*needs, more=""):
    head = '[project]\nname = "service"\nversion = "1"\nrequires-python = ">=3.11"\n'
    return f"{head}dependencies = {list(needs)}\n{more}"


class Repository(Folder):
    def commit(self, files=None, **config):
        """A file with no text is removed. `config` replaces the config, if any key is given."""
        files = (files or {}) | ({CONFIG: yaml.safe_dump(config)} if config else {})
        for name, text in files.items():
            (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        if not any((folder / ".git").exists() for folder in (self.path, self.path.parent)):
            self.git("init", "--initial-branch", "main")
        self.git("add", "--all", ":/")
        self.git("commit", "--allow-empty", "--message", "A change")
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        return plants.git(self.path, *arguments)

    def uv(self, *arguments):
        command = [uv.find_uv_bin(), *arguments, "--quiet", "--python", sys.executable]
        subprocess.run(command, cwd=self.path, check=True)

    def ci(self, *flags, **options):
        return self.paceline("ci", "--base", "HEAD~1", *flags, **options)

    def sides(self, is_accepted=False, config=CONFIG):
        """Give the config that `paceline ci` would run, and the ways in which it is looser."""
        with contextlib.chdir(self.path):
            looser = run.write_config([config], "HEAD~1", is_accepted).policy.looser
            return load_config([run.CONFIG], {}), looser

    def plan(self, is_accepted=False, config=CONFIG):
        config, _ = self.sides(is_accepted, config)
        with contextlib.chdir(self.path):
            return plan_project(config, lock_of(config), save=False).plan

    def objections(self):
        return {row["kind"] for row in self.table("objections")}
