"""Files that get their content with no call of Python's `open` are kept too."""

from tests.support import age, script
from tfruns_py import train


def test_links_databases_tables_and_what_programs_write_are_kept():
    for name in ("old.pt", "in.txt", "again.txt"):
        script("old", name)
    script(
        "import sqlite3\ndef note(): sqlite3.connect('all.db').execute('create table a (b)')",
        "../library.py",
    )
    age("old.pt", "in.txt", "again.txt")
    source = """
        import os, pathlib, sqlite3, subprocess, sys, pandas, pyarrow.csv, pyarrow.parquet
        pathlib.Path("last.pt").write_text("new")
        os.link("last.pt", "best.pt"), os.link("old.pt", "pretrained.pt")
        pathlib.Path("latest.pt").symlink_to("last.pt"), os.symlink(".", "here")
        sqlite3.connect("results.db").execute("create table a (b)")
        sys.path.append(os.path.dirname(os.getcwd()))
        __import__("library").note()

        frame = pandas.DataFrame({"a": [1], "b": [2]})
        frame.to_parquet("p.parquet"), frame.to_feather("p.feather"), frame.to_parquet()
        frame.to_parquet("parts", partition_cols=["a"], basename_template="{i}.parquet")
        table = pyarrow.table(frame)
        pyarrow.parquet.write_table(table, "t.parquet"), pyarrow.csv.write_csv(table, "t.csv")
        with pyarrow.ipc.new_file("t.arrow", table.schema) as writer:
            writer.write(table)

        os.system("cat in.txt >'a b.txt'")
        subprocess.run(["cp", "../in.txt", "copy.txt"], cwd="parts")
        subprocess.run(["dd", "if=in.txt", "of=again.txt", "status=none"])
        os.spawnlp(os.P_WAIT, "touch", "touch", "in.txt")  # as would an editor, with no word of it
    """
    run = train(script(source))
    assert run.output == ""
    assert set(run.provenance.files) == {
        *("last.pt", "best.pt", "latest.pt", "results.db"),
        *("p.parquet", "p.feather", "parts/a=1/0.parquet", "t.parquet", "t.csv", "t.arrow"),
        *("a b.txt", "parts/copy.txt", "again.txt"),
    }
    assert run.provenance.files["best.pt"].read_text() == "new"
