// The kinds of job, by the names that the server has for them. classes.js says what each must give.

import { state } from "../api.js";
import * as multiclass from "./classes.js";
import * as anomaly from "./inspection.js";
import * as detection from "./objects.js";

export const JOBS = { multiclass, anomaly, detection };
export const job = () => JOBS[state.task];
