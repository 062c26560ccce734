"""The training stage under two torchrun agents, on two nodes that share the workspace."""

import json
import subprocess

import pytest

from tests.support.commands import Command, run, wait_until


def agent(node, options, sizes):
    variables = {"PET_NNODES": sizes, "PET_NPROC_PER_NODE": "1", "PET_MAX_RESTARTS": "3"}
    variables |= {"PET_RDZV_ID": "drill", "PET_RDZV_ENDPOINT": "node0:44000"}  # as Kubeflow sets them
    return Command("train", *options, "--json", inside=node.inside, **variables)


@pytest.mark.quick
def test_two_agents_train_from_the_pet_variables_and_the_flow_does_the_rest(nodes, options, server, folder):
    options = [*options, "--steps=60"]
    assert "--until balance" in run("train", *options).error
    assert run("run", *options, "--until=balance", **server.environment).status == 0
    with agent(nodes[0], options, "2") as first, agent(nodes[1], options, "2") as second:
        wait_until(lambda: first.status or second.status or (first.status, second.status) == (0, 0), 600)
        assert (first.status, second.status) == (0, 0), first.stderr + second.stderr
    trained = json.loads(first.stdout + second.stdout)["metrics"]
    assert (trained["workers"], trained["steps"]) == (2, 60)

    on_login_node = ["run", *options, "--set=train.device=gpu", "--json"]
    picked_up = run(*on_login_node, "--until=train", **server.environment)
    assert picked_up.json["stages"]["train"]["cached"]
    assert not picked_up.started("raylet")
    rest = run(*on_login_node, **server.environment)
    assert [name for name, stage in rest.json["stages"].items() if not stage["cached"]] == ["evaluate", "backup"]
    assert not rest.started("RayTrainWorker")  # the evaluation's seeds do run on Ray

    alone = [*options, f"--home={folder}/alone"]
    assert run("run", *alone, "--until=balance", "--tokenizer", rest.json["model"], **server.environment).status == 0
    single = run("train", *alone, "--tokenizer", rest.json["model"], "--json").json["metrics"]
    assert (single["workers"], single["heldout_loss"]) == (1, pytest.approx(trained["heldout_loss"], abs=1e-3))


def test_an_agent_that_comes_late_joins_the_training_and_goes_on_without_the_first(nodes, options, server, folder):
    options = [*options, "--steps=1000000", "--set=train.checkpoint_every=20"]
    assert run("run", *options, "--until=balance", **server.environment).status == 0

    def steps():
        return [int(found.name[5:]) for found in folder.glob("home/store/train/*.checkpoints/step-*[0-9]")]

    with agent(nodes[0], options, "1:2") as first:
        wait_until(lambda: steps() or first.status is not None)
        with agent(nodes[1], options, "1:2") as second:
            wait_until(lambda: "on 2 CPU workers" in first.stderr + second.stderr or first.status is not None)
            joined_at = max(steps())
            wait_until(lambda: max(steps()) > joined_at + 40 or first.status is not None)
            assert (first.status, second.status) == (None, None), first.stderr + second.stderr
            assert ":44000" not in subprocess.check_output([*nodes[0].inside, "ss", "--listening", "-tn"], text=True)

            for process in nodes[0].processes("bert_cli"):
                process.kill()
            wait_until(lambda: "on 1 CPU worker" in second.stderr or second.status is not None)
            left_at = max(steps())
            wait_until(lambda: max(steps()) > left_at + 40 or second.status is not None)
            assert second.status is None, second.stderr
