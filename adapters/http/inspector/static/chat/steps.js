// Selected steps that have left the strategy.
import { api, get } from "../lib/api.js";

export function whatIsGone(steps) {
  const names = new Intl.ListFormat("en").format(steps.map((step) => `${step.displayName ?? step.id}`));
  return steps.length > 1
    ? `The steps ${names} are no longer in the strategy, and so no longer selected.`
    : `The step ${names} is no longer in the strategy, and so no longer selected.`;
}

/** Throws an error that lists those that are `gone`. It has no status, since the message is not in doubt. */
export async function checkSteps(stream, steps) {
  const today = await get(api`/strategies/${stream}/graph`).catch((error) => {
    if (error.status === 404) return { steps: [] };
    throw new Error(error.message);
  });
  const gone = steps.filter((step) => !today.steps.some(({ id }) => id === step.id));
  if (gone.length) throw Object.assign(new Error(`Not sent. ${whatIsGone(gone)}`), { gone });
}
