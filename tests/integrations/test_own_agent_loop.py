import io
import runpy

from tests.support.cli import ROOT, files_in, make_app, point_at


def test_the_example_needs_only_the_sandbox_and_checkpoint_services(stack, monkeypatch, tmp_path, capsys):
    point_at(stack.start("sandbox", "checkpoint"), monkeypatch)
    folder = make_app(tmp_path / "app")
    before = files_in(folder)
    main = runpy.run_path(str(ROOT / "examples/own_agent_loop.py"))["main"]

    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert main(str(folder), "python3 main.py") == 1
    assert files_in(folder) == before
    assert "$ mv util.py helpers.py\nRolled back" in capsys.readouterr().out

    assert main(str(folder), "python3 main.py") == 0
    assert "No module named 'util'" in capsys.readouterr().out
    assert set(files_in(folder)) == set(before) - {"util.py"} | {"helpers.py"}
    assert (folder / "main.py").read_text().startswith("import helpers\n")
