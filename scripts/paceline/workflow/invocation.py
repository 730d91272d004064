"""How Snakemake was started. No other module reads Snakemake's `workflow` object.

Only its public settings and properties are read. All that is changed is what it hands to jobs.
"""

import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Any

from paceline.support.errors import PacelineError
from paceline.workflow.bucket import Bucket

# Snakemake takes no flags of a workflow's own, so ours travel as variables.
UPDATE_VARIABLE = "PACELINE_UPDATE"
REMEASURE_VARIABLE = "PACELINE_REMEASURE"
ONLY_VARIABLE = "PACELINE_ONLY"
BRIEF_VARIABLE = "PACELINE_BRIEF"
SECRET_SETTING = re.compile("key|secret|token|passw|credential", re.IGNORECASE)
last_words: list[str] = []


class Invocation:
    """Snakemake sets the executor and the targets only after it has read the Snakefile.

    So the properties can be used only from input functions and hooks.
    """

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        # It is false in a cluster's job, where Snakemake reads the Snakefile again.
        self.is_main_process: bool = workflow.is_main_process
        self.is_module = Path(workflow.basedir) != Path(str(workflow.current_basedir))
        self.is_dry_run: bool = workflow.output_settings.dryrun
        self.is_verbose: bool = workflow.output_settings.verbose
        # Under `module`, the config files are the importer's.
        self.config_files = [] if self.is_module else list(workflow.config_settings.configfiles)
        limits = workflow.resource_settings
        # Every run on a cluster has `--jobs`. Without that or `--resources`, requests go unread.
        self.may_be_on_cluster = limits.nodes is not None or not self.is_main_process
        has_limits = any(not name.startswith("_") for name in limits.resources)
        self.reads_resources = self.may_be_on_cluster or has_limits
        self.uses_conda = "conda" in map(str, workflow.deployment_settings.deployment_method)

    def bucket(self) -> Bucket | None:
        """With a default storage provider, jobs pass everything to each other through it."""
        settings = self._workflow.storage_settings
        if not settings.default_storage_provider:
            return None
        if not settings.default_storage_prefix:
            sys.exit(
                "paceline: say where in the store: --default-storage-prefix s3://BUCKET/FOLDER"
            )
        provider = self._workflow.storage_registry.default_storage_provider
        return Bucket(provider, settings.default_storage_prefix)

    def keep_secrets_from_job_scripts(self) -> None:
        """Snakemake would write them out in each. The submit command gets them as variables."""
        from snakemake_interface_storage_plugins.registry import StoragePluginRegistry

        executor = self._workflow.executor_plugin.common_settings
        if not (self.bucket() and executor.pass_envvar_declarations_to_cmd):
            return
        for name in filter(SECRET_SETTING.search, self._workflow.remote_execution_settings.envvars):
            raise PacelineError(f"--envvars would write {name} into each job script: leave it out")
        for name, tagged in (self._workflow.storage_provider_settings or {}).items():
            if not (settings := tagged.get_settings(None)):
                continue
            plugin = StoragePluginRegistry().get_plugin(name)
            fields = (f.name for f in dataclasses.fields(settings) if f.metadata.get("env_var"))
            secret = [f for f in fields if SECRET_SETTING.search(f) and getattr(settings, f)]
            os.environ.update((plugin.get_envvar(f), getattr(settings, f)) for f in secret)
            tagged.register_settings(dataclasses.replace(settings, **dict.fromkeys(secret)))

    @property
    def executes(self) -> bool:
        """It is false for a dry run, and for flags such as --dag and --unlock."""
        return self._workflow.execution_settings is not None and not self.is_dry_run

    @property
    def is_on_cluster(self) -> bool:
        """A dry run hides its executor, so there `--jobs` is taken as the sign of a cluster."""
        if self.is_dry_run or not self.is_main_process:
            return self.may_be_on_cluster
        return not self._workflow.local_exec

    @property
    def cores(self) -> int:
        return int(self._workflow.cores)

    @property
    def locks(self) -> bool:
        return bool(self._workflow.execution_settings.lock)

    @property
    def forces_all(self) -> bool:
        return bool(self._workflow.dag_settings.forceall)

    @property
    def forced(self) -> set[str]:
        """The rules and files that --forcerun or --force names."""
        asked = self._workflow.dag_settings
        return set(
            map(os.path.normpath, [*asked.forcerun, *(asked.targets if asked.forcetargets else [])])
        )


def say_last(text: str) -> None:
    """Print the text after all of Snakemake's lines if we started it, and otherwise at once."""
    if BRIEF_VARIABLE in os.environ:
        last_words[:] = [text]
    else:
        print(text, flush=True)
