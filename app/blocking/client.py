"""The blocking twins of `Client`, and of what it hands out."""

from turnlog.blocking.twin import Twin, blocking, iterating
from turnlog.client import Client
from turnlog.commands.memory.memory import Memory
from turnlog.commands.strategy.experiments import Experiments
from turnlog.commands.strategy.strategies import Strategies


class BlockingMemory(Twin[Memory]):
    """`client.memory`, with methods that block."""

    remember = blocking(Memory.remember)
    recall = blocking(Memory.recall)
    list = blocking(Memory.list)
    get = blocking(Memory.get)
    history = blocking(Memory.history)
    forget = blocking(Memory.forget)
    graph = blocking(Memory.graph)


class BlockingStrategies(Twin[Strategies]):
    """`client.strategies`, with methods that block."""

    get = blocking(Strategies.get)
    list = blocking(Strategies.list)
    create = blocking(Strategies.create)
    update = blocking(Strategies.update)
    undo = blocking(Strategies.undo)
    build = blocking(Strategies.build)
    ids = blocking(Strategies.ids)
    result = blocking(Strategies.result)


class BlockingExperiments(Twin[Experiments]):
    """`client.experiments`, with methods that block."""

    evaluate = blocking(Experiments.evaluate)
    record = blocking(Experiments.record)
    get = blocking(Experiments.get)
    list = blocking(Experiments.list)


class BlockingClient(Twin[Client]):
    """A `Client` whose methods block, and whose iterators are plain generators. Make it with `app.sync().as_user`."""

    start_chat_stream = blocking(Client.start_chat_stream)
    subscribe = iterating(Client.subscribe)
    ask = blocking(Client.ask)
    wait = blocking(Client.wait)
    cancel_chat_operation = blocking(Client.cancel_chat_operation)
    decide = blocking(Client.decide)
    resolve = blocking(Client.resolve)
    trigger = blocking(Client.trigger)
    add_message = blocking(Client.add_message)
    import_messages = blocking(Client.import_messages)
    follow = iterating(Client.follow)
    record = blocking(Client.record)
    rate = blocking(Client.rate)
    rename = blocking(Client.rename)
    fork = blocking(Client.fork)
    edit = blocking(Client.edit)
    regenerate = blocking(Client.regenerate)
    delete = blocking(Client.delete)
    conversations = blocking(Client.conversations)
    conversation = blocking(Client.conversation)
    messages = blocking(Client.messages)
    operation = blocking(Client.operation)
    active_operations = blocking(Client.active_operations)
    approvals = blocking(Client.approvals)
    usage = blocking(Client.usage)
    build_mention_context = blocking(Client.build_mention_context)

    @property
    def tenant_id(self) -> str:
        """The tenant that this client acts in."""
        return self._original().tenant_id

    @property
    def user_id(self) -> str:
        """The user that this client acts as."""
        return self._original().user_id

    @property
    def memory(self) -> BlockingMemory:
        """What is remembered about this user."""
        return BlockingMemory(self._handle, lambda: self._original().memory)

    @property
    def strategies(self) -> BlockingStrategies:
        """This user's search strategies, one for each conversation."""
        return BlockingStrategies(self._handle, lambda: self._original().strategies)

    @property
    def experiments(self) -> BlockingExperiments:
        """This user's evaluations of strategies against control lists."""
        return BlockingExperiments(self._handle, lambda: self._original().experiments)
