"""Random runs of asking, forking, editing, deleting and copying, against a list of each conversation's messages."""

import io
import random
import re

import pytest

from tests.support.lifecycle import asked, exported, picture
from tests.support.turns import assert_sound

LONGER = [pytest.param(dsn, seed, marks=pytest.mark.slow) for dsn in ("sqlite", "postgres") for seed in (1, 2, 3)]


@pytest.mark.parametrize(("dsn", "seed"), [("sqlite", 0), *LONGER], indirect=["dsn"])
async def test_forks_stay_whole_and_nothing_else_stays(seed, app, ada, parrot, open_app, tmp_path):
    dice = random.Random(seed)
    shown, had = {}, {}  # By stream: its messages as (text, turn); and every text that it has ever shown.
    copy = await open_app(str(tmp_path / "copy.sqlite"), worker=False)
    for step in range(45):
        text, stream = f"m{step}m", dice.choice(sorted(shown) or [None])
        action = dice.choice(["ask"] * 4 + ["fork", "fork", "edit", "edit", "delete", "copy"]) if stream else "new"
        files = [picture(str(dice.randrange(3)))] if dice.random() < 0.3 else []
        place = dice.randrange(len(shown[stream])) if stream else 0
        if action in ("new", "ask"):
            stream = stream or f"s{step}"
            turn, _ = await ada.start_chat_stream(text, stream, attachments=files)
            shown.setdefault(stream, []).append((text, turn))
        elif action == "edit":
            in_a_fork, earlier = dice.random() < 0.4, shown[stream][:place]
            old = shown[stream][place][1]
            turn, stream = await ada.edit(old, text, stream_id=stream, fork=in_a_fork, attachments=files)
            shown[stream] = [*earlier, (text, turn)]
        elif action == "fork":
            fork = await ada.fork(shown[stream][place][1], new_stream_id=f"s{step}")
            shown[fork] = shown[stream][: place + 1]
        elif action == "delete":
            await ada.delete(stream)
            del shown[stream], had[stream]
        else:
            await copy.import_(io.BytesIO(await exported(app, dice.choice([None, stream]))))
        if action in ("new", "ask", "edit"):
            await ada.wait(turn)
            assert parrot.last_seen == [text for text, _ in shown[stream]]
        for name, messages in shown.items():
            had.setdefault(name, set()).update(text for text, _ in messages)
        if action == "delete":
            assert set(re.findall(r"\bm\d+m\b", (await exported(app)).decode())) == set().union(*had.values())

    await copy.import_(io.BytesIO(await exported(app)))
    for log in (app, copy):
        await assert_sound(log)
        assert {view.stream_id for view in await log.conversations()} == set(shown)
        for name, messages in shown.items():
            assert await asked(log.as_user("north", "ada"), name) == [text for text, _ in messages]
