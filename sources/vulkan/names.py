"""The layer's events that tie its trace together."""

SUBMIT = "vkQueueSubmit"
RECORDING = "vkCmdDispatch"
CREATED = "vkCreateDevice-enabled"
UNTRACKED = "vkCreateDevice-submissions-not-tracked"
PRINT = "PRINT"

# What a queue's worker does, in turn.
IDLE = "vksp_wait"
WAIT = "vkWaitSemaphores"
REPORT = "GenerateTraces"

# These stand for events whose names vary.
DISPATCH = "(dispatch)"
QUEUE_NAME = "(queue name)"
