/* Has the interface of AMD's trace decoder, but decodes nothing: it replays recorded callbacks.
 * A recording is a run of (type, count, payload length, payload); att.py writes them. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GENERATION = 0, WAVE = 3, INFO = 4, CRASH = 100, FAIL, HANG };
enum { OK, ERROR, OUT_OF_ROOM, INVALID_ARGUMENT, INVALID_DATA };

typedef struct { uint64_t address, code_object; } Pc;
typedef struct { uint32_t category_and_stall; int32_t duration; int64_t time; Pc pc; } Instruction;
typedef struct {
    uint8_t place[16];
    int64_t begin, end;
    uint64_t state_count, instruction_count;
    uint64_t *states;
    Instruction *instructions;
} Wave;

typedef uint64_t (*GetData)(uint8_t **, uint64_t *, void *);
typedef int (*OnRecords)(int, void *, uint64_t, void *);
typedef int (*GetIsa)(char *, uint64_t *, uint64_t *, Pc, void *);

/* The instruction's encoded length, or 0. Like the real decoder, it offers 64 bytes for the text first. */
static uint64_t length_at(Pc pc, GetIsa get_isa, void *user) {
    uint64_t length = 0, room = 64;
    for (int attempt = 0; attempt < 2; attempt++) {
        char *text = malloc(room);
        int status = get_isa(text, &length, &room, pc, user);
        free(text);
        if (status != OUT_OF_ROOM) return status == OK ? length : 0;
    }
    return 0;
}

/* Instructions keep their recorded address only as far as the disassembly can be followed. */
static int stitch(Wave *wave, GetIsa get_isa, void *user) {
    int following = 1;
    for (uint64_t i = 0; i < wave->instruction_count; i++) {
        following = following && length_at(wave->instructions[i].pc, get_isa, user);
        if (!following) wave->instructions[i].pc = (Pc){0, 0};
    }
    return following;
}

int rocprof_trace_decoder_parse_data(GetData get_data, OnRecords on_records, GetIsa get_isa, void *user) {
    uint8_t *data, *unused;
    uint64_t left = 0, more = 0, head[3];
    int stitched = 1, stitch_incomplete = 2, wave_incomplete = 3;
    if (!get_data(&data, &left, user)) return OK;
    if (get_data(&unused, &more, user) || more) return INVALID_ARGUMENT;
    puts("a library may print");
    fflush(stdout);
    while (left >= sizeof head) {
        memcpy(head, data, sizeof head);
        uint64_t type = head[0], count = head[1], size = head[2];
        if (size > left - sizeof head) break;
        if (type == CRASH) abort();
        if (type == FAIL) return INVALID_DATA;
        while (type == HANG) pause();
        void *payload = memcpy(malloc(size + 1), data + sizeof head, size);
        if (type == WAVE) {
            Wave *wave = payload;
            wave->states = (uint64_t *)(wave + 1);
            wave->instructions = (Instruction *)(wave->states + wave->state_count);
            stitched &= stitch(wave, get_isa, user);
        }
        if (type == GENERATION) on_records(type, (void *)(uintptr_t)count, 0, user);
        else on_records(type, payload, count, user);
        free(memset(payload, 0xff, size)); /* records live only as long as the callback */
        data += sizeof head + size;
        left -= sizeof head + size;
    }
    if (!stitched) on_records(INFO, &stitch_incomplete, 1, user);
    if (left) on_records(INFO, &wave_incomplete, 1, user);
    return OK;
}

#ifdef WITH_HANDLES /* marks the versions that send events and dispatches */
int rocprof_trace_decoder_create_handle(void *handle) { return handle ? OK : INVALID_ARGUMENT; }
#endif
