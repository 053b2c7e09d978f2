#include "cache/origin/hub_parts.h"

/* A tree may lose its bytes and turn out changed, as when the Hub adds a field. */
#define RESTARTS_MAX 2

static void wake(void *state)
{
    struct hub_survey *survey = state;
    loop_post(survey->http->loop, &survey->step);
}

static void close_resolve(struct hub_survey *survey)
{
    hub_trees_leave(survey);
    resolve_close(survey->resolve);
    survey->resolve = NULL;
}

static enum flow resolve_document(struct hub_survey *survey, struct hub_name name,
                                  int64_t age_limit, struct error *err)
{
    if (!survey->resolve) {
        struct resolve_options options = {.wake = {survey->http->loop, wake, survey},
                                          .age_limit = age_limit,
                                          .via = survey->via,
                                          .trace = survey->trace};
        struct buffer path = {0};
        hub_name_append(&path, &name);
        if (path.failed)
            error_no_memory(err);
        else
            survey->resolve = resolve_open(survey->http->origin, buffer_text(&path), &options, err);
        buffer_free(&path);
    }
    enum flow flow = survey->resolve ? resolve_poll(survey->resolve, err) : FLOW_ERROR;
    if (flow == FLOW_END && resolve_tier(survey->resolve) > survey->tier)
        survey->tier = resolve_tier(survey->resolve);
    return flow;
}

static enum flow find_commit(struct hub_survey *survey, struct error *err)
{
    if (survey->commit[0])
        return FLOW_END;
    enum flow flow =
        resolve_document(survey, hub_name_of_description(&survey->name), survey->age_limit, err);
    if (flow != FLOW_END)
        return flow;
    const struct object *description = resolve_object(survey->resolve);
    text_copy(description->headers[OBJECT_REPO_COMMIT], survey->commit, sizeof survey->commit);
    survey->freshness = description->freshness;
    close_resolve(survey);
    if (survey->commit[0])
        return FLOW_END;
    error_set(err, ERROR_UPSTREAM, "the Hub's description of %.*s names no commit",
              TEXT_ARGS(survey->name.repository));
    return FLOW_ERROR;
}

static enum flow find_tree(struct hub_survey *survey, struct error *err)
{
    struct hub_name name = hub_name_of_tree(&survey->name);
    name.revision = text_of(survey->commit);
    enum flow flow = resolve_document(survey, name, INT64_MAX, err);
    if (flow != FLOW_END)
        return flow;
    if (survey->parsed || hub_trees_join(survey, resolve_object(survey->resolve)->version))
        return hub_trees_poll(survey, err);
    error_no_memory(err);
    return FLOW_ERROR;
}

static void step(struct task *task)
{
    struct hub_survey *survey = CONTAINER_OF(task, struct hub_survey, step);
    struct error err = source_closing;
    enum flow flow = hub_of(survey->http)->is_stopping ? FLOW_ERROR : find_commit(survey, &err);
    if (flow == FLOW_END)
        flow = find_tree(survey, &err);
    if (flow == FLOW_ERROR && err.kind == ERROR_CHANGED && survey->restarts++ < RESTARTS_MAX) {
        close_resolve(survey);
        wake(survey);
    } else if (flow != FLOW_WAIT) {
        survey->done(survey, flow == FLOW_END ? NULL : &err);
    }
}

void hub_survey_start(struct hub_survey *survey)
{
    if (hub_is_commit(survey->name.revision)) {
        text_copy(survey->name.revision, survey->commit, sizeof survey->commit);
        survey->freshness = hub_freshness(survey->http->origin, &survey->name, clock_wall_ms());
    }
    survey->step.run = step;
    list_append(&hub_of(survey->http)->surveys, &survey->link);
    wake(survey);
}

void hub_survey_close(struct hub_survey *survey)
{
    close_resolve(survey);
    loop_cancel(survey->http->loop, &survey->step);
    list_remove(&survey->link);
}

void hub_surveys_stop(struct http_origin *http)
{
    struct hub *hub = hub_of(http);
    hub->is_stopping = true;
    LIST_EACH (link, &hub->surveys) {
        struct hub_survey *survey = CONTAINER_OF(link, struct hub_survey, link);
        survey->done(survey, &source_closing);
    }
    hub_trees_stop(hub);
}
