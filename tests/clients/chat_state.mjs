// What a framework gives the `ai` package's chat to keep its messages in.
export function state(messages) {
  return {
    status: "ready",
    messages,
    pushMessage(message) {
      this.messages = [...this.messages, structuredClone(message)];
    },
    popMessage() {
      this.messages = this.messages.slice(0, -1);
    },
    replaceMessage(index, message) {
      this.messages = this.messages.with(index, structuredClone(message));
    },
    snapshot: (value) => structuredClone(value),
  };
}
