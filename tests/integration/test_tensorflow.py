from pathlib import Path

from tests.support import plugins_in, script
from tfruns_py import train


def test_summaries_hparams_embeddings_and_checkpoints():
    source = """
        import tensorflow as tf
        from tensorboard.plugins import projector
        from tensorboard.plugins.hparams import api as hp

        writer = tf.summary.create_file_writer("logs/new")  # and it is never closed
        with writer.as_default(step=0):
            tf.summary.scalar("loss", 0.5)
            tf.summary.image("image", tf.zeros([1, 2, 2, 3]))
            hp.hparams({hp.HParam("units"): 16, "optimizer": "adam"})
        tf.profiler.experimental.start("logs/new")
        tf.profiler.experimental.stop()

        weights = tf.Variable([[1.0, 2.0]])
        tf.train.Checkpoint(embedding=weights).save("logs/new/embedding.ckpt")
        with tf.io.gfile.GFile("logs/new/words.tsv", "w") as file:
            file.write("word")
        config = projector.ProjectorConfig()
        config.embeddings.add(tensor_name="embedding", metadata_path="words.tsv")
        projector.visualize_embeddings("logs/new", config)

        module = tf.Module()
        module.weights = weights
        tf.train.CheckpointManager(tf.train.Checkpoint(m=module), "checkpoints", 1).save()
        tf.saved_model.save(module, "saved")

        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            summary = v1.summary.scalar("old_loss", v1.Variable(2.0))
            session.run(v1.global_variables_initializer())
            v1.summary.FileWriter("old", session.graph).add_summary(session.run(summary), 0)
            v1.train.Saver().save(session, "old/model")
    """
    run = train(script(source))
    assert "tfruns:" not in run.output
    assert (run.metrics, run.flags) == (
        {"loss": 0.5, "old_loss": 2},
        {"units": 16, "optimizer": "adam"},
    )
    assert [file for file in Path().rglob("*tfevents*") if "tfruns" not in file.parts] == []
    logs = run.run_dir / "logs"
    assert (plugins_in(logs / "new") >= {"images"}, "graphs" in plugins_in(logs / "old")) == (
        True,
        True,
    )
    assert list(logs.glob("new/plugins/profile/*/*.xplane.pb"))
    assert run.provenance.files_left_out == {}
    written = [f for top in ("logs", "checkpoints", "saved", "old") for f in Path(top).rglob("*")]
    assert len(written) > 15
    for file in filter(Path.is_file, written):
        assert (run.run_dir / file).read_bytes() == file.read_bytes()
