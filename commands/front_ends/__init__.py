"""Chat front ends that post their whole history and read the answer in the reply, as in AG-UI and the AI SDK."""
