// The types of what the kernel sends, by topic. The Python that makes each is named beside it.

/** @typedef {{cause: string, where?: string, hint?: string, can_force?: boolean}} Problem */
/**
 * @typedef {object} Outcome What came of a click.
 * @property {Element | null} control
 * @property {string} [message]
 * @property {Problem} [error]
 * @property {() => void} [force] Asks again, to write what has failed its check.
 */
/** @typedef {Record<string, string>} ProfileText The smallest, usual and largest shapes, as they are typed. */

/**
 * @typedef {object} Settings From settings.py.
 * @property {string} model
 * @property {string} inputs
 * @property {ProfileText[]} profiles
 * @property {string} [size_ranges]
 * @property {string} [dynamic_batch]
 * @property {Record<string, string> | null} state
 * @property {Record<string, string>} roles Those given to `load`. The kernel keeps them with their model.
 * @property {string} target
 * @property {{code: string | null, notes: {text: string, severity: string}[]}[]} [edits] Of the model's ends.
 */

/**
 * @typedef {object} Model From verdict.py. A report has only the fields up to `state`.
 * @property {number} serial
 * @property {string} name
 * @property {string} about
 * @property {string[][]} inputs
 * @property {string[][]} outputs
 * @property {Finding[]} notes
 * @property {Record<string, string>} state
 * @property {Settings} settings
 * @property {boolean} is_decoder
 * @property {boolean} has_growing_cache
 * @property {boolean} built_elsewhere
 * @property {string} calibration
 * @property {string} tokenizer
 * @property {number | null} fixed_batch
 * @property {string[]} profile_names
 * @property {string[]} dimensions
 * @property {string[][]} samples
 * @property {string[]} targets
 */

/**
 * @typedef {object} Cause
 * @property {string} op
 * @property {string[]} nodes
 * @property {string} status
 * @property {string} reason
 * @property {string} fix
 * @property {string} rule
 * @property {boolean} applied
 * @property {string} tone
 * @property {string} nvidia
 * @property {string} source
 */

/**
 * @typedef {object} Verdict From verdict.py.
 * @property {"good" | "plain" | "fixable" | "blocked"} tone
 * @property {string} headline
 * @property {string} detail
 * @property {string[]} doubts
 * @property {Finding[]} notes
 * @property {ProfileText | null} suggested
 * @property {string} placement How much would run on the DLA, for a target that has it.
 * @property {boolean} fixed
 * @property {Record<string, number>} counts
 * @property {Cause[]} causes
 * @property {{rule: string, node: string | null, others: string[][]}[]} undone
 */

/**
 * @typedef {object} GraphNode From graph_data.py: a node, an input, an output or a layer.
 * @property {string} key
 * @property {string} name
 * @property {string} op
 * @property {"" | "input" | "output" | "constant" | "shape"} kind
 * @property {number} [step] The place in the main graph of the node, or of the one that holds it.
 * @property {string} [status]
 * @property {string[]} [scope] The scopes and the bodies around it, outermost first.
 * @property {number[]} [within] Which of those are bodies.
 * @property {string[][]} [constants] The name of each constant input, and its shape or its value.
 * @property {string[]} [fix] What was done to an input's axes at loading.
 * @property {string[]} [tensors] Its outputs and its weights.
 * @property {string[]} [state] "from" or "to", and the other end.
 * @property {string} [becomes] The output of the If, the Loop or the Scan that this output of a body gives.
 * @property {string} [detail]
 */

/** @typedef {GraphNode & {step: number, origin: number}} Layer From graph_layers.py. */
/** @typedef {{nodes: GraphNode[], edges: [number, number, string][]}} Network */
/** @typedef {Network & {main: number[], layers: {nodes: Layer[], edges: Network["edges"]}}} Graph */
/** @typedef {{name: string, type: string, statistics: string, nodes: string[]}} Port */

/**
 * @typedef {object} LayerLine From layer_lines.py.
 * @property {string} kind
 * @property {string} action
 * @property {string} result
 * @property {string} why
 * @property {string} exact
 * @property {number} depth
 * @property {string} branch
 */

/**
 * @typedef {object} Detail From node_data.py.
 * @property {string} [source]
 * @property {Problem | null} [problem]
 * @property {{text: string, node: string}} [state]
 * @property {string} [role] Empty for an input that is just data.
 * @property {string[]} [precisions]
 * @property {string[]} [log]
 * @property {string[]} [limits] What would have made the node fail.
 * @property {LayerLine[]} [layers]
 * @property {number} [more_layers]
 * @property {string} [nvidia]
 * @property {[string, Cell][]} [attributes]
 * @property {Port[]} [inputs]
 * @property {Port[]} [outputs]
 */

/** @typedef {string | number | null} Cell Among numbers, text is NaN or infinity. */
/** @typedef {{cells: Cell[], nodes: string[], members?: Row[]}} Row */
/** @typedef {{columns: string[], rows: Row[]}} TableData */
/**
 * @typedef {object} Finding
 * @property {string} text
 * @property {string} [headline] The start of the text, in the first finding of a result.
 * @property {string[]} nodes
 * @property {string | null} tone
 * @property {{rule: string, wanted: boolean}} [choice]
 */

/** @typedef {{data: any[], layout: any}} PlotlyFigure */

/**
 * @typedef {object} Figure
 * @property {string} label
 * @property {PlotlyFigure} figure
 * @property {string} caption Where its numbers come from.
 * @property {[string, string[]][]} [picks] The nodes of each point's label.
 * @property {string} [action] What a click on a point asks for, if it selects no node.
 * @property {string} [about]
 */

/**
 * @typedef {object} Overlay A value for each node, to colour the graph by.
 * @property {string} name
 * @property {string} label
 * @property {[string, Cell][]} values
 * @property {boolean} adds Whether a scope takes the sum, and not the greatest.
 * @property {number} alarming
 * @property {[string, number][]} [parts] The nodes of one part share one value.
 */

/**
 * @typedef {object} Result From result_data.py, engine_data.py and plan_data.py.
 * @property {Finding[]} findings
 * @property {[string, Finding[]][]} [folds] Those of a card, each with its title.
 * @property {Figure[]} figures
 * @property {TableData} [table]
 * @property {string[][]} [facts] The columns that a node's panel shows, with their labels.
 * @property {Overlay[]} [overlays]
 * @property {[string, [string, string][]][]} [groups] For each engine, a label and each node's step.
 * @property {string} [of] The precision.
 * @property {"node" | "step"} [unit]
 * @property {boolean} [is_built]
 * @property {boolean} [is_beside]
 * @property {Record<string, string>} [offers] The target that each release stands for.
 * @property {boolean} [is_judged]
 * @property {boolean} [can_undo]
 * @property {boolean} [can_redo]
 * @property {boolean} [can_study]
 */

/** @typedef {"log" | "releases" | "repair" | "accuracy" | "generated" | "timing" | "engine" | "precision" | "ship"} ResultTopic */

/**
 * @typedef {object} Topics From session.py, but for the last five, which each view keeps for itself.
 * @property {Model} [model]
 * @property {Verdict | null} [verdict]
 * @property {Graph | null} [graph]
 * @property {TableData | null} [support]
 * @property {string[]} selection
 * @property {number} position
 * @property {string | null} inside
 * @property {Record<string, Problem | null>} errors Those of work that no click waits for.
 * @property {string[]} code
 * @property {string[]} pending
 * @property {{activity: string, done: number, total: number | null} | null} [progress]
 * @property {string} [replaced] The variable that held this workbench, and holds another now.
 * @property {Outcome | null} [outcome]
 * @property {string} tab
 * @property {boolean} [showClutter]
 * @property {boolean} [isWaiting]
 * @property {string} [device] The name that is typed for a device with trtexec.
 */

/** @typedef {Topics & Partial<Record<ResultTopic, Result | null>>} State */
/** @typedef {keyof State} Topic */

export {};
