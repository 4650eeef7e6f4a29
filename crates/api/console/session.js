// What the user's grants allow. The master decides; this only keeps the page from offering what it would refuse.

import { read } from "./data.js";

export const session = () => read("session", {}, { pause: 3000 });

/** @param {...string} grants Each by the first function that needs it. One of them is enough. */
export const may = (...grants) => grants.some((grant) => session().data?.grants.includes(grant));

export const mayRunJobs = () => session().data?.runs_jobs === true;

/** @param {string} user Whose job it is. */
export const mayLookUp = (user) => may("jobs.lookup_jid") || user === session().data?.user;

export const maySeeMinions = () => may("manage.alived", "cache.grains", "state.drift");

export const maySeeJobs = () => may("jobs.list_jobs", "state.orchestrate") || mayRunJobs();

/** Every cluster of the hierarchy, if the user may see that. @returns {Cluster[]} */
export const clusters = () => (may("cluster.status") && read("overview").data?.clusters) || [];
