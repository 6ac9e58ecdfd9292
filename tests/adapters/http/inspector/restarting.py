"""A server whose model never finishes, and says something else after a restart."""

from pathlib import Path

from tests.support.turns import stall
from turnlog import Turnlog
from turnlog.testing import ScriptedModel


async def script(request):
    mark = Path("asked")
    text = "The second try" if mark.exists() else "A false start"
    mark.touch()
    yield text
    await stall()


app = Turnlog(model=ScriptedModel(script))
