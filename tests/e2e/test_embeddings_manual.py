"""Runs what docs/embeddings.md shows, from top to bottom."""

import os
import re
import subprocess
import sys

from support import BUILD, ROOT
from support.loading import compile_example, package_environment
from support.node import environment


def test_the_manual_works_as_written(make_node, tmp_path):
    node = make_node({"tables": tmp_path / "tables"})
    page = (ROOT / "docs/embeddings.md").read_text().replace("http://127.0.0.1:8470", str(node))
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.S)
    env = environment(
        {
            "PATH": f"{BUILD}:{os.environ['PATH']}",
            "NEARSHARD_ADMIN": f"http://{node.settings['admin_listen']}",
            "LD_LIBRARY_PATH": str(BUILD),
        }
    )

    def run(*command, env=env):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    for language, text in blocks:
        if text == "nearshard serve --origin tables=./tables\n":
            node.start()
        elif language == "sh":
            assert "serve" not in text
            run("sh", "-ec", text)
        elif language == "console":
            command, _, shown = text.removeprefix("$ ").partition("\n")
            assert run("sh", "-ec", command).strip() == shown.strip()

    session = "\n".join(text for language, text in blocks if language == "pycon")
    (tmp_path / "session.txt").write_text(session)
    report = run(sys.executable, "-m", "doctest", "-v", "session.txt", env=package_environment())
    assert f"{session.count('>>> ')} passed" in report

    program = compile_example("docs/embeddings.md", tmp_path)
    assert run(program, f"{node}/tables/users.safetensors", "007", "ann") == "007 3\nann 0.5\n"
