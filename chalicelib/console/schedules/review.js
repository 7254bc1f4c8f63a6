// What changed since a schedule's author chose it, for whoever is about to answer for it.

import { get, path, post } from "../core/api.js";
import { changeList } from "../admin/changes.js";
import { ask } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { notice } from "../components/page.js";
import { me } from "../core/session.js";
import { at } from "../core/time.js";
import { toast } from "../components/toast.js";

/** A job's audit log holds its runs too, so the choice may lie very far back. */
const MOST_PAGES = 10;

export async function resumeDialog({ id }) {
  const job = await get(path`jobs/${id}`);
  const body = [await review(job), h("p", `Resuming makes you its author: it will run as it now stands, with your rights, as ${me.name}.`)];
  return ask(`Resume ${job.name}`, body, "Resume as me", async () => {
    await post(path`jobs/${id}/resume`, {}, { revision: job.revision });
    toast(`Resumed ${job.name}.`);
  }, { wide: true });
}

export async function review(job) {
  let author = job.author;
  // Items arrive newest first, so `author` is the job's author as of each item.
  function chose(item) {
    const isChoice = item.actor === author && isApproval(item, job);
    if (!isChoice && item.change) author = item.before?.author ?? author;
    return isChoice;
  }
  const own = await editsOf(job, {}, chose);
  const { members, hidden } = await membersOf(job);
  const theirs = await Promise.all(members.map((member) => editsOf(member, { from: own.since })));
  const edits = [own, ...theirs].flatMap((each) => each.edits);
  const edit = (item) => h("div.stack.tight", h("p", h("strong", item.actor), ` changed ${item.job}, `, at(item.time)), changeList(item));
  return h("div.stack",
    job.pauseReason && notice("warn", "Switched off.", job.pauseReason.message),
    h("h3", `What changed since ${author} chose it`),
    edits.length ? edits.map(edit) : h("p.muted", "No edits were found."),
    [own, ...theirs].some((each) => each.cut) && h("p.muted", "Older edits are not shown here; each job's Audit tab has them all."),
    hidden.length > 0 && notice("warn", null, `It also runs ${hidden.join(", ")}, whose changes you may not view.`));
}

/** A take-over, or a schedule edit that left the job switched off, changes the author without approving earlier edits. */
function isApproval({ change, time, after }, job) {
  if (change !== "changed") return change === "set" || change === "resumed";
  const isTakeOver = Object.keys(after ?? {}).every((name) => name === "author");
  return !isTakeOver && !(job.pauseReason && new Date(time) >= new Date(job.pauseReason.time));
}

async function editsOf(job, query, isStart = () => false) {
  const edits = [];
  let pageToken;
  for (let pages = 0; pages < MOST_PAGES; pages++) {
    const page = await get("audit", { ...query, job: job.id, pageSize: 500, pageToken });
    for (const item of page.items) {
      if (isStart(item)) return { edits, since: item.time };
      if (item.action === `${job.kind}.update`) edits.push(item);
    }
    if (!(pageToken = page.nextPageToken)) break;
  }
  return { edits, cut: Boolean(pageToken) };
}

/** The jobs that it runs, at any depth. */
async function membersOf(job) {
  const runBy = ({ flowGroupTarget: group, flowTarget: flow }) => [
    ...(group?.steps.flat() ?? []).map((cell) => cell.job),
    ...(flow?.nodes ?? []).map((node) => node.refresh ?? node.runFlow ?? node.runScript),
  ].filter(Boolean);
  const [names, members, hidden] = [new Set(runBy(job)), [], []];
  for (const name of names) {
    try {
      members.push(await get(path`jobs/${name}`));
      for (const deeper of runBy(members.at(-1))) names.add(deeper);
    } catch (problem) {
      if (problem.status !== 404) throw problem;
      hidden.push(name);
    }
  }
  return { members, hidden };
}
