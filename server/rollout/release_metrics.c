#include "server/rollout/release_metrics.h"

#include "base/metrics_table.h"
#include "base/metrics_text.h"
#include "server/node.h"
#include "server/rollout/alias.h"
#include "server/rollout/keeper.h"
#include "server/rollout/keeper/census.h"

#define AS_IDENTIFIER(id, ...) ROW_##id,
enum row {
    RELEASE_METRICS(AS_IDENTIFIER) ROW_COUNT
};
#undef AS_IDENTIFIER

struct selection {
    size_t count;
    struct {
        const struct document *release;
        uint64_t values[ROW_COUNT];
    } items[RELEASE_METRICS_MOST];
};

static bool is_live(const struct document *document, enum document_kind kind)
{
    return document->kind == kind && !document->is_deleted;
}

static void select_release(struct node *node, struct selection *selection,
                           const struct document *release)
{
    if (!release || !release->plan || selection->count == RELEASE_METRICS_MOST)
        return;
    for (size_t i = 0; i < selection->count; i++)
        if (selection->items[i].release == release)
            return;
    selection->items[selection->count].release = release;
    uint64_t *values = selection->items[selection->count++].values;
    struct keeper_share share = keeper_read_share(node->keeper, &release->plan->terms.id);
    struct error ignored;
    values[ROW_SERVED] = release->is_complete && release_check_origins(release, &ignored);
    values[ROW_SIZE] = release->plan->bytes;
    values[ROW_COPIES] = census_copies(node, release->plan);
    values[ROW_SHARE] = share.bytes;
    values[ROW_VERIFIED] = share.verified_bytes;
}

static void render_sample(struct buffer *out, const struct metric_spec *spec, const char *alias,
                          const char *release, uint64_t value)
{
    struct buffer labels = {0};
    if (alias)
        metrics_add_label(&labels, "alias", text_of(alias));
    metrics_add_label(&labels, "release", text_of(release));
    metrics_render_sample(out, spec, buffer_text(&labels), value);
    out->failed |= labels.failed;
    buffer_free(&labels);
}

static void render_aliases(struct node *node, const struct documents *documents,
                           struct selection *selection, struct buffer *out)
{
    static const struct metric_spec spec[] = {ALIAS_METRIC(METRIC_SPEC)};
    metrics_render_head(out, spec);
    for (size_t i = 0, count = 0; i < documents->count && count < RELEASE_METRICS_MOST; i++) {
        const struct document *alias = documents->items[i];
        const char *target = is_live(alias, DOCUMENT_ALIAS) ? alias_target(alias) : NULL;
        if (!target)
            continue;
        count++;
        render_sample(out, spec, alias->name, target, 1);
        select_release(node, selection,
                       documents_find(documents, DOCUMENT_RELEASE, text_of(target)));
    }
}

size_t releases_render_metrics(struct node *node, struct buffer *out)
{
    static const struct metric_spec specs[] = {RELEASE_METRICS(METRIC_SPEC)};
    struct documents *documents = registry_documents(node->registry);
    struct selection selection = {0};
    render_aliases(node, documents, &selection, out);
    size_t count = 0;
    for (size_t i = 0; i < documents->count; i++) {
        if (is_live(documents->items[i], DOCUMENT_RELEASE)) {
            count++;
            select_release(node, &selection, documents->items[i]);
        }
    }
    for (enum row row = 0; row < ROW_COUNT; row++) {
        metrics_render_head(out, &specs[row]);
        for (size_t i = 0; i < selection.count; i++)
            render_sample(out, &specs[row], NULL, selection.items[i].release->name,
                          selection.items[i].values[row]);
    }
    documents_release(documents);
    return count;
}
