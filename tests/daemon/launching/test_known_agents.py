"""The data files of known agents. tests/real_agents runs the agents themselves."""

from chidorid import known_agents

GATEWAY = {"OPENAI_API_KEY": "token", "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
CODEX = ["/opt/bin/codex", "exec", "--sandbox", "workspace-write", "a task"]


def test_an_agents_own_sandbox_is_turned_off_only_inside_ours():
    assert "danger-full-access" in known_agents.arguments_for(CODEX, GATEWAY, is_sandboxed=True)
    outside = known_agents.arguments_for(CODEX, GATEWAY, is_sandboxed=False)
    assert outside == ["--config", "openai_base_url='http://127.0.0.1:1/v1'", *CODEX[1:]]
    assert "IS_SANDBOX" not in known_agents.variables(GATEWAY, is_sandboxed=False)


def test_another_program_keeps_its_arguments():
    for is_sandboxed in (True, False):
        assert known_agents.arguments_for(["echo", *CODEX], GATEWAY, is_sandboxed=is_sandboxed) == CODEX


def test_the_users_own_variables_win():
    assert known_agents.variables(GATEWAY, is_sandboxed=True)["CODEX_API_KEY"] == "token"
    assert known_agents.variables(GATEWAY | {"CODEX_API_KEY": "mine"}, is_sandboxed=True)["CODEX_API_KEY"] == "mine"
    assert "CODEX_API_KEY" not in known_agents.variables({}, is_sandboxed=True)
