"""Models of many architectures, with random weights, against plain passes of their own."""

import pytest
import torch

import arena
from arena import ArenaError, common
from arena.agents import LanguageAgent
from arena.agents.language import readers
from arena.tournament.players import player as players
from arena.worlds import Hex
from tracking import runs, storage

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

SMALL = {"vocab_size": 100, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = SMALL | {"intermediate_size": 16, "num_attention_heads": 2}
GROUPED = ATTENTION | {"num_key_value_heads": 1, "head_dim": 8}
GEMMA = GROUPED | {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 16}
LINEAR = {f"linear_{size}": 4 for size in ("key_head_dim", "value_head_dim", "num_key_heads")}
QWEN = GROUPED | LINEAR | {"linear_num_value_heads": 4}
# Each family's config, and whether its moves can share a cache.
FAMILIES = {
    "gpt2": (SMALL | {"num_attention_heads": 2}, True),
    "gemma3_text": (GEMMA, True),
    "gemma3": ({"text_config": GEMMA, "vision_config": VISION | {"num_attention_heads": 1}}, True),
    "mamba": (SMALL | {"state_size": 4}, False),
    "mamba2": (SMALL | {"num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 8}, False),
    "qwen3_5_text": (QWEN | {"layer_types": ["linear_attention", "full_attention"]}, False),
    # Its own cache has a sliding window, which its plain passes lack.
    "moshi": (GROUPED | {"sliding_window": 20, "ffn_dim": 16}, True),
    # It numbers its positions from 2, and takes numbers from 0 without complaint.
    "roberta": (ATTENTION | {"is_decoder": True}, False),
}
CHAT = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}END{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% if enable_thinking is not false %}<think>"
    "{% endif %}{% endif %}"
)


@pytest.fixture(autouse=True)
def no_source(monkeypatch, tmp_path):
    """Works in an empty folder, or each new run would archive this project."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved(tiny, tmp_path):
    """Saves a model of some family with `tiny`'s tokenizer, and returns its folder."""

    def save(family, config, template=None):
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
        tokenizer.add_tokens(["<turn>"])
        tokenizer.chat_template = template
        tokenizer.save_pretrained(tmp_path / family)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(family, **config)
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / family)
        return tmp_path / family

    return save


def plain(model, prompt, answer):
    logits = model(torch.tensor([prompt + answer[:-1]]), use_cache=False).logits[0]
    return logits[-len(answer) :].log_softmax(1)[range(len(answer)), answer].sum()


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_gradients_and_text_are_those_of_plain_passes(family, saved, monkeypatch):
    config, cached = FAMILIES[family]
    network = LanguageAgent(saved(family, config)).network
    assert isinstance(network.reader, readers.CachedReader) == cached
    monkeypatch.setattr(readers, "_PASS_TOKENS", 70)  # so that one prompt's answers take two passes
    prompts = [network.encode(text) for text in ("longer than the sliding window", "short")]
    answers = [[5, 6, 7, 0], [8], [9, 0]]
    found = torch.cat(network.score(prompts, [answers] * 2)[0])
    right = torch.stack([plain(network.model, p, answer) for p in prompts for answer in answers])
    torch.testing.assert_close(found, right, atol=1e-4, rtol=0)
    weights = network.model.get_input_embeddings().weight
    slopes = [torch.autograd.grad(scores.sum(), weights)[0] for scores in (found, right)]
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=1e-3)
    with torch.no_grad():
        network.value.weight[0, 0] = 1
        said, totals, values = network.write(prompts, torch.tensor([[0.3, 0.9, 0.5]] * 2))
        right = [plain(network.model, *pair) for pair in zip(prompts, said, strict=True)]
        torch.testing.assert_close(totals, torch.stack(right), atol=1e-4, rtol=0)
        for same in (network.estimate_values(prompts), network.score(prompts, [answers] * 2)[1]):
            torch.testing.assert_close(values, same, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["gemma3", "mamba2", "qwen3_5_text"])
def test_it_trains_and_its_first_snapshot_plays_as_the_model_does(family, saved):
    folder = saved(family, FAMILIES[family][0], CHAT.replace("END", "<turn>"))
    sizes = {"boardsize": 2, "n_envs": 2, "horizon": 1, "epochs": 1, "samples": 2, "lr": 0.01}
    run = arena.ppo(model=folder, prompt="{moves}?", device="cpu", seed=0, progress=False, **sizes)
    agents = LanguageAgent(folder, prompt="{moves}?"), common.agent(run, 0), common.agent(run)
    given, first, last = (agent(Hex.initial(1, 2)).policy for agent in agents)
    assert torch.equal(given, first) and not torch.allclose(first, last)


def test_a_model_that_looks_ahead_is_refused_before_a_run_is_made(saved):
    with pytest.raises(ArenaError, match="this bert model .*tokens that come later"):
        arena.ppo(model=saved("bert", ATTENTION), boardsize=2, device="cpu")
    assert runs.pandas().empty
    with pytest.raises(ArenaError, match="Cannot load the model .*no chats"):
        LanguageAgent(saved("llama", GROUPED, "{{ raise_exception('no chats') }}"))


@pytest.mark.parametrize(
    ("after", "end"),
    [("<turn>\n<end>", "<turn>"), (" <end>", "<end>"), ("\n\n", "\n"), ("", "<end>")],
)
def test_a_move_ends_as_the_templates_turn_does(after, end, saved):
    template = CHAT.replace("END", "{{ '" + after.replace("\n", "\\n") + "' }}")
    agent = LanguageAgent(saved("llama", GROUPED, template), prompt="go")
    network, world = agent.network, Hex.initial(1, 2)
    prompt = network.encode(f"user: go{after}assistant: ")
    moves = world[[0] * 4].move_names(torch.arange(4))
    right = [plain(network.model, prompt, network.encode(move + end)) for move in moves]
    torch.testing.assert_close(agent(world).policy[0], torch.stack(right).softmax(0))


@pytest.mark.parametrize("end", ["<turn>", "<end>"])
def test_free_text_stops_at_the_end_of_the_turn_or_of_the_text(end, saved):
    agent = LanguageAgent(saved("llama", GROUPED, CHAT.replace("END", "<turn>")), free_text=True)
    _ = agent.network.reader
    script = iter(agent.network.encode(f"b1{end}and so on"))
    agent.network.model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(2, torch.tensor(next(script)), 99)
    )
    world = Hex.initial(1, 2)
    assert world.move_names(agent(world).actions) == ["b1"] and not agent.forfeits


def test_an_older_snapshot_keeps_the_end_that_it_was_trained_with(saved):
    agent = LanguageAgent(saved("llama", GROUPED, CHAT.replace("END", "<turn>")))
    blueprint = agent._make_blueprint()
    blueprint["end"] = blueprint.pop("eos")
    run = runs.new_run(params={"game": "hex", "boardsize": 2, "network": "lm"})
    storage.save_snapshot(run, {"agent": agent.network.state_dict(), "lm": blueprint})
    (turn,), _ = common.agent(run)._prepare_turns(Hex.initial(1, 2))
    assert {answer[-1] for answer in turn.answers} == set(agent.network.encode("<end>"))
    # Version 1 gave some architectures, such as RoBERTa, wrong scores, so its games do not count.
    (player,) = players.make_snapshot_players(run, {"network": "lm"}, storage.snapshots(run))
    assert "lm/v" in player.spec and '"lm/v1"' not in player.spec
