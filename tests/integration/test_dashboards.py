"""Every dashboard, through a selection, on what the real frameworks log."""

import psutil

from tests.boards import fetch, hparams_rows, label
from tests.support import board_data, script, wait_for
from tfruns_py import tensorboard, train


def has_tensorflow(board):
    return any("libtensorflow" in m.path for m in psutil.Process(board._process.pid).memory_maps())


def open_tabs(board):
    return {
        name for name, tab in board_data(board.url, "plugins_listing").items() if tab["enabled"]
    }


def embedding(board):
    [run] = wait_for(lambda: board_data(board.url, "plugin/projector/runs"))
    first = board_data(board.url, "plugin/projector/info", run=run)["embeddings"][0]
    return fetch(f"{board.url}data/plugin/projector/tensor?run={run}&name={first['tensorName']}")


def test_pytorch_and_tensorflow_is_not_loaded(no_tensorflow, monkeypatch):
    source = """
        import torch
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter() as writer:
            writer.add_scalar("loss", 0.5, 0)
            writer.add_histogram("weights", torch.randn(9), 0)
            writer.add_image("image", torch.zeros(3, 2, 2), 0)
            writer.add_audio("sound", torch.zeros(1, 99), 0)
            writer.add_text("words", "hello", 0)
            writer.add_graph(torch.nn.Linear(2, 2), torch.zeros(1, 2))
            writer.add_embedding(torch.ones(3, 2), metadata=list("abc"))
            writer.add_pr_curve("pr", torch.ones(2), torch.ones(2) / 2, 0)
            writer.add_hparams({"lr": 0.1}, {"score": 1})
    """
    run = train(script(source))
    monkeypatch.delenv("PYTHONPATH")
    with tensorboard(run) as board:
        name = label(run)

        def first(route, **parameters):
            return board_data(board.url, f"plugin/{route}", run=name, **parameters)[0]

        tabs = (
            "scalars histograms distributions images audio text graphs projector pr_curves hparams"
        )
        wait_for(lambda: open_tabs(board) >= set(tabs.split()))
        assert first("scalars/scalars", tag="loss")[2] == 0.5
        assert sum(count for *_, count in first("histograms/histograms", tag="weights")[2]) == 9
        assert first("distributions/distributions", tag="weights")[2]
        assert "hello" in first("text/text", tag="words/text_summary")["text"]
        image, sound = first("images/images", tag="image"), first("audio/audio", tag="sound")
        plugin = f"{board.url}data/plugin/"
        assert fetch(f"{plugin}images/individualImage?{image['query']}")[1][1:4] == b"PNG"
        assert fetch(f"{plugin}audio/individualAudio?{sound['query']}")[1][:4] == b"RIFF"
        assert b"Linear" in fetch(f"{plugin}graphs/graph?run={name}")[1]
        assert len(embedding(board)[1]) == 3 * 2 * 4
        assert hparams_rows(board) == {name: ({"lr": 0.1}, {"loss": 0.5, "score": 1})}
        assert not has_tensorflow(board)


def test_tensorflows_profile_checkpointed_embedding_and_debugger():
    source = """
        import tensorflow as tf
        from tensorboard.plugins import projector

        tf.debugging.experimental.enable_dump_debug_info("logs/debug", "FULL_HEALTH")
        with tf.summary.create_file_writer("logs/a").as_default():
            tf.summary.scalar("loss", 0.5, 0)
        with tf.profiler.experimental.Profile("logs/a"):
            tf.function(tf.square)(tf.ones(3))
        tf.train.Checkpoint(table=tf.Variable(tf.ones([4, 2]))).save("logs/a/table.ckpt")
        config = projector.ProjectorConfig()
        config.embeddings.add(tensor_name="table/.ATTRIBUTES/VARIABLE_VALUE")
        projector.visualize_embeddings("logs/a", config)
    """
    run = train(script(source))
    files = sorted(run.run_dir.rglob("*"))
    with tensorboard(run) as board:
        wait_for(lambda: open_tabs(board) >= {"scalars", "profile", "projector", "debugger-v2"})
        [profile] = board_data(board.url, "plugin/profile/runs")
        assert "overview_page" in board_data(board.url, "plugin/profile/run_tools", run=profile)
        assert len(embedding(board)[1]) == 4 * 2 * 4
        sockets = psutil.Process(board._process.pid).net_connections()
        assert [each.status for each in sockets].count("LISTEN") == 1  # so no plugin has a port
        [dump] = board_data(board.url, "plugin/debugger-v2/runs")
        digests = "plugin/debugger-v2/execution/digests"
        wait_for(lambda: board_data(board.url, digests, run=dump)["num_digests"])
    assert sorted(run.run_dir.rglob("*")) == files


def test_another_installed_plugin_is_left_on(project, monkeypatch):
    source = """
        from tensorboard.plugins import base_plugin

        class Plugin(base_plugin.TBPlugin):
            plugin_name = "theirs"
            def __init__(self, context): pass
            def get_plugin_apps(self): return {}
            def is_active(self): return True
    """
    script(source, "site/theirs.py")
    script("Name: theirs\nVersion: 1", "site/theirs-1.dist-info/METADATA")
    script("[tensorboard_plugins]\nx = theirs:Plugin", "site/theirs-1.dist-info/entry_points.txt")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"))
    with tensorboard("logs/") as board:
        assert "theirs" in open_tabs(board)
