"""What the user asks of a run, before anything is looked up or checked."""

from dataclasses import replace
from typing import Self

from attrs import frozen

from bert_core.errors import UserError
from bert_core.settings import Settings
from bert_core.settings.options import EvaluationOptions, RunOptions
from bert_core.storage.record import RunRecord, require_run
from bert_core.workspace import Workspace


@frozen
class Request:
    settings: Settings
    workspace: Workspace
    alias: str | None = None
    """The user's own name for the run."""
    extends: tuple[RunRecord, int] | None = None
    """The finished run to train on, and the number of steps to reach."""

    @classmethod
    def of(cls, options: RunOptions | EvaluationOptions) -> Self:
        workspace = Workspace.current(home=options.home)
        if isinstance(options, EvaluationOptions):
            settings = options.settings()
            return cls(settings, replace(workspace, store_url=settings.store))
        if options.nightly and (options.name or options.extend):
            raise UserError("Each night is a new run on its line of models. Leave out --name and --extend.")
        if options.extend:
            if not options.steps:
                raise UserError("--extend needs --steps, the number of steps to reach in all.")
            extends = require_run(workspace.runs, options.extend), options.steps
            settings = replace(options, steps=None).settings(recorded=extends[0].settings)
        else:
            settings, extends = options.settings(), None
        return cls(settings, replace(workspace, store_url=settings.store), options.name, extends)
