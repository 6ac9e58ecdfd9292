"""Updates a strategy on a WDK site to match one of our step trees."""

import contextlib
from typing import Any

from turnlog.adapters.wdk.account import request_strategy
from turnlog.adapters.wdk.replies import expected_shape, suppress_status
from turnlog.adapters.wdk.revisions import HeldStep, held_steps, is_revised
from turnlog.adapters.wdk.searches import SiteSearches
from turnlog.adapters.wdk.sites import SiteAddress
from turnlog.adapters.wdk.steps import SIDES, create_step, digest, site_name, wiring
from turnlog.adapters.wdk.transport import Transport, identifier
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import StrategyError, WdkError
from turnlog.domain.strategy.events import Link
from turnlog.domain.strategy.state import StrategyState

_GONE = (403, 404)
"""The statuses for something deleted on the site, or made with another account's token."""


class Push:
    """A changed step is made anew, never altered, and the whole tree is put in place last.

    So a push that is cut short, or never logged, leaves no step that differs from what the log says of it.
    """

    def __init__(self, state: StrategyState, site: SiteAddress, transport: Transport, searches: SiteSearches) -> None:
        self._state, self._site, self._transport, self._searches = state, site, transport, searches
        link = state.link if state.link and state.link.site_id == site.id else Link(site_id=site.id)
        self._strategy_id = link.strategy_id
        self._steps = dict(link.steps)
        self.revised: list[str] = []
        """The steps whose copies had been changed on the site."""
        self.notes: list[str] = []

    @property
    def link(self) -> Link | None:
        """What the site holds so far. If nothing could be sent, as with a refused token, the old link is kept."""
        if self._strategy_id is None and not self._steps:
            return self._state.link
        url = None if self._strategy_id is None else self._site.page(self._strategy_id)
        return Link(site_id=self._site.id, strategy_id=self._strategy_id, url=url, steps=self._steps)

    async def run(self, root: str) -> None:
        remote = await self._remote()
        await self._forget_revised(root, remote)
        earlier = set(self._steps.values())
        tree = await self._send_steps(root)
        try:
            await self._put_in_place(tree, remote)
        except WdkError as error:
            # A step that was sent earlier may since have been deleted, or have joined another strategy.
            if error.status not in (*_GONE, 422) or not earlier & set(self._steps.values()):
                raise
            self._steps = {key: step for key, step in self._steps.items() if step not in earlier}
            await self._put_in_place(await self._send_steps(root), remote)
        if remote:
            await self._send_names(remote)

    async def _remote(self) -> dict[str, Any] | None:
        if self._strategy_id is None:
            return None
        with suppress_status(*_GONE):
            remote = await request_strategy(self._transport, "GET", self._strategy_id)
            with expected_shape():
                return {**remote}
        self._strategy_id, self._steps = None, {}
        return None

    async def _forget_revised(self, root: str, remote: dict[str, Any] | None) -> None:
        """Forget each copy that no longer runs our search, so that it is made anew."""
        with expected_shape():
            in_tree = held_steps(remote) if remote else {}
            for step in self._state.graph.upstream(root):
                sent = self._steps.get(step.id)
                if sent is None or sent.digest != digest(step):
                    continue
                held = in_tree.get(sent.id) or await self._loose_step(sent.id)
                if held is None:
                    del self._steps[step.id]
                elif is_revised(step, sent, held):
                    del self._steps[step.id]
                    self.revised.append(step.id)
                    self.notes.append(
                        f"Step {quoted(step.id)} had been changed on the site, or could not be matched with its copy "
                        "there. The step as it is here replaces that copy."
                    )

    async def _loose_step(self, remote_id: int) -> HeldStep | None:
        """A step outside the site's tree. None if it has gone, or has joined another strategy."""
        with suppress_status(*_GONE):
            body = await self._transport.as_user("GET", f"/steps/{remote_id}")
            return None if body["strategyId"] else HeldStep(body)
        return None

    async def _send_steps(self, root: str) -> dict[str, Any]:
        nodes: dict[str, dict[str, Any]] = {}
        for step in self._state.graph.upstream(root):
            if step.id not in self._steps or self._steps[step.id].digest != digest(step):
                try:
                    self._steps[step.id] = await create_step(step, self._transport, self._searches, self.notes)
                except StrategyError as error:
                    error.details["stepId"] = step.id
                    raise
            inputs = zip(SIDES, step.inputs, strict=False)
            nodes[step.id] = {"stepId": self._steps[step.id].id, **{side: nodes[source] for side, source in inputs}}
        return nodes[root]

    async def _put_in_place(self, tree: dict[str, Any], remote: dict[str, Any] | None) -> None:
        if remote is None:
            self._strategy_id = await self._create_strategy(tree)
            return
        with expected_shape():
            unchanged = wiring(remote["stepTree"]) == wiring(tree)
        if not unchanged:
            await self._transport.as_user("PUT", f"/strategies/{self._strategy_id}/step-tree", {"stepTree": tree})

    async def _create_strategy(self, tree: dict[str, Any]) -> int:
        body = {"name": site_name(self._state.name), "isPublic": False, "isSaved": False, "stepTree": tree}
        if description := self._state.heading.description:
            body["description"] = description
        try:
            return identifier(await self._transport.as_user("POST", "/strategies", body))
        except WdkError:
            # The strategy may have been made and only the reply lost, in which case the root step is in it.
            with contextlib.suppress(WdkError), expected_shape():
                holder = (await self._transport.as_user("GET", f"/steps/{tree['stepId']}"))["strategyId"]
                if isinstance(holder, int):
                    return holder
            raise

    async def _send_names(self, remote: dict[str, Any]) -> None:
        """Names change no result, so a site that refuses them does not fail the build."""
        try:
            with expected_shape():
                await self._rename(f"/strategies/{self._strategy_id}", "name", remote, self._state.name)
                for step_id, sent in self._steps.items():
                    held = remote["steps"].get(str(sent.id), {})
                    await self._rename(f"/steps/{sent.id}", "customName", held, self._state.steps[step_id].label)
        except WdkError as error:
            self.notes.append(f"The site's copy keeps an old name. {error}")

    async def _rename(self, path: str, field: str, held: dict[str, Any], name: str) -> None:
        if held.get(field, name) not in (name, site_name(name)):
            await self._transport.as_user("PATCH", path, {field: site_name(name)})
