/*
 * Every Sentinel is asked where the primary is: each second, on its events, and ten times a second
 * while no client has reached the primary. A link checks the role itself when it connects, and
 * then needs a fresh answer, since a primary that has been replaced says "master" for seconds more.
 * That is Redis's Sentinel client specification, with two additions.
 *
 * The specification believes the first Sentinel that answers, which may have missed a failover.
 * Here the answer with the highest configuration epoch wins, as it does among the Sentinels.
 *
 * A Sentinel notices a promotion up to a second late. In a planned failover the old primary goes on
 * confirming writes for that second, and they are lost. So clients leave for the chosen replica as
 * soon as a Sentinel has selected it, and wait there until it is a primary.
 */
#include "lib/redis/sentinel.h"

#include <fyke/log.h>
#include <fyke/resp.h>

#include <bsd/stdlib.h>
#include <bsd/string.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/param.h>

#define POLL_INTERVAL FK_SECONDS(1)
#define SEARCH_INTERVAL FK_MS(100)
#define SENTINEL_TIMEOUT FK_SECONDS(1)

/* How long a first answer waits for the other Sentinels, and a new connection for a fresh one. */
#define ANSWER_WAIT FK_MS(300)

/* An answer of up to this age confirms the primary for a new connection. */
#define FRESH_TIME (2 * SEARCH_INTERVAL)

/* A lost Sentinel's last answer counts until no client has reached the primary for so long. */
#define DOUBT_TIME FK_SECONDS(1)

/* For a Sentinel that is not in the URL, gives no answer, and is not listed by the others. */
#define FORGET_TIME FK_SECONDS(60)

#define MIN_PROMOTION_WAIT FK_SECONDS(1)

enum { MAX_SENTINELS = 2 * FK__MAX_HOSTS, ID_SIZE = 41 };

/* UNKNOWN -> any other, and then between those. */
typedef enum {
    SENTINEL_UNKNOWN,
    SENTINEL_ANSWERS,
    SENTINEL_LACKS_NAME,
    SENTINEL_REFUSES, /* the client, or the question */
    SENTINEL_UNREACHABLE,
} sentinel_state;

/* It has two links, since one that has subscribed can ask nothing. */
struct sentinel {
    struct sentinel_group *group;
    fk__link questions;
    fk__link events;
    fk_redis_options event_options;
    size_t replies_due; /* on `questions` */
    bool must_ask_again;
    fk_time listed_at; /* by another Sentinel; FK_NEVER for one in the URL */

    sentinel_state state;
    char problem[FK__PROBLEM_SIZE];
    char id[ID_SIZE];
    char events_id[ID_SIZE];         /* another's, if the address is a load balancer's */
    char primary[FK__ADDRESS_SIZE];  /* its last answer, or empty */
    long long epoch;                 /* of that answer; 0 if the user may not ask */
    char selected[FK__ADDRESS_SIZE]; /* the replica that it is promoting, or empty */
    fk_time selected_at;
    fk_time answered_at;
};

struct sentinel_group {
    LIST_ENTRY(sentinel_group) in_groups;
    LIST_HEAD(, fk__sentinel_client) clients;

    /* What its clients have in common. */
    fk_loop *loop;
    char url_text[FK_REDIS_URL_SIZE];
    const fk_tls *given_tls;
    char tls_name[256];

    /* For the links to the Sentinels. */
    fk__redis_url url;
    fk_redis_options options;
    fk_tls *own_tls;
    char client_name[64];

    struct sentinel *sentinels[MAX_SENTINELS];
    size_t count;
    fk_timer poll;
    fk_time polled_at;
    fk_time hurried_at;
    fk_task review;

    fk__primary primary;
    char last_primary[FK__ADDRESS_SIZE]; /* from the options */
    fk_time promotion_wait;              /* then clients go back to the old primary */
    fk_time opened_at;
    fk_time first_answer_at; /* 0 until then */
    fk_time unreached_since; /* 0 while a client is connected to the primary */
};

/* Of all loops. The lock covers only the list and what is compared to find a group in it. */
static LIST_HEAD(, sentinel_group) groups;
static pthread_mutex_t groups_lock = PTHREAD_MUTEX_INITIALIZER;

static fk_time now(const struct sentinel_group *group)
{
    return fk_loop_now(group->loop);
}

/* Choosing among the answers. */

static bool is_reached(const struct sentinel_group *group)
{
    const fk__sentinel_client *client;

    LIST_FOREACH (client, &group->clients, in_group)
        if (client->link->state == FK__LINK_UP &&
            strcmp(client->link->address, group->primary.address) == 0)
            return true;
    return false;
}

/*
 * A promotion that takes too long is not waited for: a Sentinel may try for minutes. If the replica
 * has worked as the primary, it has confirmed writes, so the wait starts anew when it is lost.
 */
static bool is_promoting(const struct sentinel *sentinel)
{
    const struct sentinel_group *group = sentinel->group;
    fk_time since = sentinel->selected_at;

    if (strcmp(sentinel->selected, group->primary.address) == 0)
        since = group->unreached_since ? MAX(since, group->unreached_since) : now(group);
    return *sentinel->selected && now(group) - since < group->promotion_wait;
}

static const char *answer_of(const struct sentinel *sentinel)
{
    return is_promoting(sentinel) ? sentinel->selected : sentinel->primary;
}

/* Between answers of one epoch: how many Sentinels give it, and whether it is in use already. */
static size_t support_for(const struct sentinel *sentinel)
{
    const struct sentinel_group *group = sentinel->group;
    size_t support = strcmp(answer_of(sentinel), group->primary.address) == 0;

    for (size_t i = 0; i < group->count; i++)
        support += strcmp(answer_of(sentinel), answer_of(group->sentinels[i])) == 0 ? 2 : 0;
    return support;
}

static bool knows_better(const struct sentinel *one, const struct sentinel *other)
{
    if (one->epoch != other->epoch)
        return one->epoch > other->epoch;
    if (is_promoting(one) != is_promoting(other))
        return is_promoting(one);
    return support_for(one) > support_for(other);
}

static const struct sentinel *find_best(const struct sentinel_group *group)
{
    const struct sentinel *best = NULL;

    for (size_t i = 0; i < group->count; i++)
        if (*group->sentinels[i]->primary && (!best || knows_better(group->sentinels[i], best)))
            best = group->sentinels[i];
    return best;
}

static bool any_is(const struct sentinel_group *group, sentinel_state state)
{
    for (size_t i = 0; i < group->count; i++)
        if (group->sentinels[i]->state == state)
            return true;
    return false;
}

static void tell_clients(struct sentinel_group *group)
{
    fk__sentinel_client *client;

    LIST_FOREACH (client, &group->clients, in_group)
        fk_task_queue(group->loop, &client->on_change);
}

static void poll_soon(struct sentinel_group *group)
{
    fk_timer_start(group->loop, &group->poll, group->polled_at + SEARCH_INTERVAL - now(group));
}

static void set_primary(struct sentinel_group *group, const char *address)
{
    if (strcmp(group->primary.address, address) == 0)
        return;
    if (*group->primary.address)
        fk_log(FK_LOG_INFO, "the Sentinels move '%s' from %s to %s", group->url.master_name,
               group->primary.address, address);
    strlcpy(group->primary.address, address, sizeof group->primary.address);
    group->unreached_since = now(group);
    tell_clients(group);
    poll_soon(group);
}

/* A Sentinel that refuses the client tells more about the cause than one that is down. */
static const struct sentinel *find_telling_failure(const struct sentinel_group *group)
{
    for (size_t i = 0; i < group->count; i++)
        if (group->sentinels[i]->state == SENTINEL_REFUSES)
            return group->sentinels[i];
    return group->sentinels[0];
}

/* For when every Sentinel has been asked, and none has ever named a primary. */
static void give_up(struct sentinel_group *group)
{
    fk__primary *primary = &group->primary;
    const struct sentinel *failed = find_telling_failure(group);
    bool any_failed = any_is(group, SENTINEL_REFUSES) || any_is(group, SENTINEL_UNREACHABLE);
    bool is_news = !*primary->problem;

    if (any_failed && *group->last_primary)
        set_primary(group, group->last_primary);
    else if (any_is(group, SENTINEL_LACKS_NAME))
        snprintf(primary->problem, sizeof primary->problem,
                 "the Sentinels know no master named '%s'", group->url.master_name);
    else
        snprintf(primary->problem, sizeof primary->problem,
                 "no Sentinel can be asked; at %.80s: %.130s", failed->questions.address,
                 failed->problem);
    if (is_news)
        tell_clients(group);
}

/* Sentinels that were set up anew count epochs from 0, so an old answer must not win for ever. */
static void forget_doubtful_answers(struct sentinel_group *group)
{
    if (is_reached(group))
        group->unreached_since = 0;
    else if (!group->unreached_since)
        group->unreached_since = now(group);
    else if (now(group) - group->unreached_since >= DOUBT_TIME)
        for (size_t i = 0; i < group->count; i++)
            if (group->sentinels[i]->state != SENTINEL_ANSWERS)
                *group->sentinels[i]->primary = '\0';
}

static void review(void *arg)
{
    struct sentinel_group *group = arg;
    bool is_first = !*group->primary.address;
    bool has_heard_all = !any_is(group, SENTINEL_UNKNOWN);

    forget_doubtful_answers(group);
    const struct sentinel *best = find_best(group);
    if (best && !group->first_answer_at)
        group->first_answer_at = now(group);
    group->primary.is_being_promoted = best && is_promoting(best);

    if (best && (!is_first || has_heard_all || now(group) - group->first_answer_at >= ANSWER_WAIT))
        set_primary(group, answer_of(best));
    else if (!best && is_first && has_heard_all)
        give_up(group);
    else if (!best && is_first && now(group) - group->opened_at >= SENTINEL_TIMEOUT)
        set_primary(group, group->last_primary); /* silent Sentinels take longer to fail */
}

/* Asking one Sentinel. */

static void add_sentinel(struct sentinel_group *group, const char *address, fk_time listed_at);

static void set_state(struct sentinel *sentinel, sentinel_state state)
{
    sentinel->state = state;
    if (state != SENTINEL_ANSWERS)
        *sentinel->selected = '\0';
    fk_task_queue(sentinel->group->loop, &sentinel->group->review);
}

static void set_failure(struct sentinel *sentinel, sentinel_state state, fk_bytes problem)
{
    if (memmem(problem.ptr, problem.len, "(NOAUTH)", strlen("(NOAUTH)")))
        problem = FK_LIT("it wants a password, and the URL has no sentinel_password (NOAUTH)");
    else if (fk_starts_with(problem, FK_LIT("ERR unknown command")))
        problem = FK_LIT("the server is not a Sentinel");
    snprintf(sentinel->problem, sizeof sentinel->problem, "%.*s", (int)problem.len, problem.ptr);
    set_state(sentinel, state);
}

/*
 * When a Sentinel takes its answer back, the lost ones that gave the same are out of date. That
 * does not hold for one that was lost itself, and may have restarted with an old configuration.
 */
static void take_answer_back(const struct sentinel *sentinel)
{
    const struct sentinel_group *group = sentinel->group;

    for (size_t i = 0; sentinel->state == SENTINEL_ANSWERS && i < group->count; i++) {
        struct sentinel *other = group->sentinels[i];
        if (other->state != SENTINEL_ANSWERS && strcmp(other->primary, sentinel->primary) == 0)
            *other->primary = '\0';
    }
}

static void read_address(struct sentinel *sentinel, fk_bytes reply)
{
    fk_resp_item item = fk_resp_next(&reply);
    fk_bytes host = fk_resp_next(&reply).text;
    char address[FK__ADDRESS_SIZE];

    if (item.kind == FK_RESP_ERROR) {
        set_failure(sentinel, SENTINEL_REFUSES, item.text);
        return;
    }
    fk__redis_make_address(address, host, fk_resp_next(&reply).text);
    if (strcmp(address, sentinel->primary) != 0)
        take_answer_back(sentinel);
    strlcpy(sentinel->primary, address, sizeof sentinel->primary);

    if (*address) {
        sentinel->state = SENTINEL_ANSWERS;
        sentinel->answered_at = now(sentinel->group);
    } else if (item.kind == FK_RESP_NULL) {
        set_state(sentinel, SENTINEL_LACKS_NAME);
    } else {
        set_failure(sentinel, SENTINEL_REFUSES, FK_LIT("its answer is not an address"));
    }
}

static void read_epoch(struct sentinel *sentinel, fk_bytes reply)
{
    fk_bytes epoch = fk__reply_field(reply, "config-epoch");
    char digits[sizeof "9223372036854775807"];

    snprintf(digits, sizeof digits, "%.*s", (int)epoch.len, epoch.len ? epoch.ptr : "");
    sentinel->epoch = strtonum(digits, 0, LLONG_MAX, NULL);
}

static void copy_id(char out[ID_SIZE], fk_bytes reply)
{
    fk_resp_item id = fk_resp_next(&reply);

    if (id.kind == FK_RESP_STRING)
        snprintf(out, ID_SIZE, "%.*s", (int)id.text.len, id.text.ptr);
}

static void read_id(struct sentinel *sentinel, fk_bytes reply)
{
    copy_id(sentinel->id, reply);
}

static bool has_flag(fk_bytes instance, const char *name)
{
    fk_bytes flags = fk__reply_field(instance, "flags"), flag;

    while (flags.len) {
        fk_split(&flags, ',', &flag);
        if (fk_equal(flag, fk_text(name)))
            return true;
    }
    return false;
}

static bool address_of(char out[FK__ADDRESS_SIZE], fk_bytes instance)
{
    return fk__redis_make_address(out, fk__reply_field(instance, "ip"),
                                  fk__reply_field(instance, "port"));
}

static void read_replicas(struct sentinel *sentinel, fk_bytes reply)
{
    char selected[FK__ADDRESS_SIZE] = "";

    for (fk_resp_next(&reply); reply.len && sentinel->state == SENTINEL_ANSWERS;) {
        fk_bytes replica = fk_resp_next_value(&reply);
        if (has_flag(replica, "promoted"))
            address_of(selected, replica);
    }
    if (strcmp(selected, sentinel->selected) != 0)
        sentinel->selected_at = now(sentinel->group);
    strlcpy(sentinel->selected, selected, sizeof sentinel->selected);
}

/* Both links must lead to it, or its events would be missed. */
static bool has_id(const struct sentinel *sentinel, fk_bytes id)
{
    return sentinel->state == SENTINEL_ANSWERS && id.len && fk_equal(id, fk_text(sentinel->id)) &&
           (!*sentinel->events_id || fk_equal(id, fk_text(sentinel->events_id)));
}

/* The URL may have it under another name, which its id reveals. */
static struct sentinel *find_sentinel(const struct sentinel_group *group, const char *address,
                                      fk_bytes id)
{
    for (size_t i = 0; i < group->count; i++) {
        struct sentinel *each = group->sentinels[i];
        if (strcmp(each->questions.address, address) == 0 || has_id(each, id))
            return each;
    }
    return NULL;
}

/* The first answers add none, since the ids of those in the URL are not all known yet. */
static void read_sentinels(struct sentinel *sentinel, fk_bytes reply)
{
    struct sentinel_group *group = sentinel->group;
    char address[FK__ADDRESS_SIZE];

    for (fk_resp_next(&reply); reply.len && *group->primary.address;) {
        fk_bytes listed = fk_resp_next_value(&reply);
        if (has_flag(listed, "s_down") || !address_of(address, listed))
            continue;

        struct sentinel *known = find_sentinel(group, address, fk__reply_field(listed, "runid"));
        if (known)
            known->listed_at = MAX(known->listed_at, now(group));
        else
            add_sentinel(group, address, now(group));
    }
}

/* The subcommands of SENTINEL that are sent together. Only the first must be permitted. */
static const struct {
    const char *subcommand;
    bool takes_name;
    void (*read)(struct sentinel *sentinel, fk_bytes reply);
} questions[] = {
    { "GET-MASTER-ADDR-BY-NAME", true, read_address },
    { "MASTER", true, read_epoch },
    { "REPLICAS", true, read_replicas },
    { "MYID", false, read_id },
    { "SENTINELS", true, read_sentinels },
};
enum { QUESTION_COUNT = sizeof questions / sizeof *questions };

/* Also frees the buffer. Returns whether the commands were sent. */
static bool send_commands(fk__link *link, fk_buf *commands, size_t count)
{
    fk_ctx *connection = commands->failed ? NULL : fk__link_writable_connection(link);

    if (connection)
        fk__link_write(link, connection, fk_buf_bytes(commands), count);
    fk_buf_clear(commands);
    return connection;
}

static void ask(void *arg)
{
    struct sentinel *sentinel = arg;
    fk_bytes name = fk_text(sentinel->group->url.master_name);
    fk_buf commands = { 0 };

    sentinel->must_ask_again = sentinel->replies_due > 0;
    if (sentinel->must_ask_again)
        return;
    for (size_t i = 0; i < QUESTION_COUNT; i++)
        fk_resp_put_command(
            &commands, (fk_bytes[]){ FK_LIT("SENTINEL"), fk_text(questions[i].subcommand), name },
            questions[i].takes_name ? 3 : 2);
    if (send_commands(&sentinel->questions, &commands, QUESTION_COUNT))
        sentinel->replies_due = QUESTION_COUNT;
}

static void on_answer(void *arg, int err, fk_bytes reply)
{
    struct sentinel *sentinel = arg;
    size_t index = QUESTION_COUNT - sentinel->replies_due--;

    if (!err)
        questions[index].read(sentinel, reply);
    if (sentinel->replies_due > 0)
        return;
    fk_task_queue(sentinel->group->loop, &sentinel->group->review);
    if (sentinel->must_ask_again)
        ask(sentinel);
}

static void on_connect_failed(void *arg, int err)
{
    struct sentinel *sentinel = arg;
    const char *problem = sentinel->questions.problem;
    bool is_unreachable = err == -ETIMEDOUT || err == -ENXIO || err == -ECONNRESET ||
                          strcmp(problem, strerror(-err)) == 0;

    set_failure(sentinel, is_unreachable ? SENTINEL_UNREACHABLE : SENTINEL_REFUSES,
                fk_text(problem));
}

static void on_lost(void *arg)
{
    struct sentinel *sentinel = arg;

    sentinel->replies_due = 0;
    set_failure(sentinel, SENTINEL_UNREACHABLE, fk_text(sentinel->questions.problem));
}

/* An event only makes the client ask. If the user may not subscribe, the polls remain. */
static void subscribe(void *arg)
{
    static const char *const channels[] = { "+switch-master", "+selected-slave" };
    const size_t count = sizeof channels / sizeof *channels;
    struct sentinel *sentinel = arg;
    fk_buf commands = { 0 };

    fk_resp_put_command(&commands, (fk_bytes[]){ FK_LIT("SENTINEL"), FK_LIT("MYID") }, 2);
    for (size_t i = 0; i < count; i++)
        fk_resp_put_command(&commands, (fk_bytes[]){ FK_LIT("SUBSCRIBE"), fk_text(channels[i]) },
                            2);
    send_commands(&sentinel->events, &commands, 1 + count);
}

/* A firewall may drop an idle connection without a word, and the events would be missed. */
static void ping_events(struct sentinel *sentinel)
{
    fk_ctx *connection = fk__link_writable_connection(&sentinel->events);

    if (connection && sentinel->events.replies_due == 0)
        fk__link_write(&sentinel->events, connection, FK_LIT("*1\r\n$4\r\nPING\r\n"), 1);
}

static void on_event(void *sentinel, fk_bytes message)
{
    (void)message;
    ask(sentinel);
}

static void on_events_reply(void *arg, int err, fk_bytes reply)
{
    struct sentinel *sentinel = arg;

    if (err)
        return;
    copy_id(sentinel->events_id, reply);
    if (fk__reply_field(reply, "subscribe").len)
        ask(sentinel); /* an event may have come just before */
}

static const fk__link_events question_events = {
    .on_up = ask, .on_reply = on_answer, .on_lost = on_lost, .on_connect_failed = on_connect_failed
};
static const fk__link_events event_events = { .on_up = subscribe, .on_reply = on_events_reply };

static void open_link(struct sentinel *sentinel, fk__link *link, const char *address)
{
    link->loop = sentinel->group->loop;
    link->arg = sentinel;
    link->url = sentinel->group->url;
    link->url.host_count = 1;
    strlcpy(link->url.hosts, address, sizeof link->url.hosts);
    fk__link_open(link);
}

/* Without room or memory it does nothing. */
static void add_sentinel(struct sentinel_group *group, const char *address, fk_time listed_at)
{
    struct sentinel *sentinel = group->count < MAX_SENTINELS ? calloc(1, sizeof *sentinel) : NULL;
    if (!sentinel)
        return;

    group->sentinels[group->count++] = sentinel;
    sentinel->group = group;
    sentinel->listed_at = listed_at;
    sentinel->questions.options = &group->options;
    sentinel->questions.events = &question_events;
    sentinel->questions.log_as = "the Sentinel";
    open_link(sentinel, &sentinel->questions, address);

    sentinel->event_options = group->options;
    sentinel->event_options.on_message = on_event;
    sentinel->event_options.arg = sentinel;
    sentinel->events.options = &sentinel->event_options;
    sentinel->events.events = &event_events;
    open_link(sentinel, &sentinel->events, address);
}

static void remove_sentinel(struct sentinel_group *group, size_t index)
{
    struct sentinel *sentinel = group->sentinels[index];

    fk__link_close(&sentinel->questions);
    fk__link_close(&sentinel->events);
    free(sentinel);
    group->sentinels[index] = group->sentinels[--group->count];
}

/* The group and its clients. */

/* While no Sentinel answers, none is forgotten: those in the URL may be gone for good. */
static bool has_left(const struct sentinel *sentinel)
{
    return sentinel->state != SENTINEL_ANSWERS &&
           now(sentinel->group) - sentinel->listed_at > FORGET_TIME &&
           any_is(sentinel->group, SENTINEL_ANSWERS);
}

static void poll_sentinels(void *arg)
{
    struct sentinel_group *group = arg;

    for (size_t i = group->count; i-- > 0;) {
        if (has_left(group->sentinels[i])) {
            remove_sentinel(group, i);
        } else {
            ask(group->sentinels[i]);
            ping_events(group->sentinels[i]);
        }
    }
    group->polled_at = now(group);
    review(group);
    fk_timer_start(group->loop, &group->poll,
                   group->unreached_since ? SEARCH_INTERVAL : POLL_INTERVAL);
}

static void free_group(struct sentinel_group *group)
{
    while (group->count > 0)
        remove_sentinel(group, 0);
    fk_timer_cancel(group->loop, &group->poll);
    fk_task_cancel(&group->review);
    fk_tls_free(group->own_tls);
    free(group);
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static int new_group(struct sentinel_group **out, fk_loop *loop, const fk_redis_options *options)
{
    struct sentinel_group *group = calloc(1, sizeof *group);
    if (!group)
        return -ENOMEM;

    group->loop = loop;
    group->opened_at = fk_loop_now(loop);
    group->given_tls = options->tls;
    group->poll = (fk_timer){ .run = poll_sentinels, .arg = group };
    group->review = (fk_task){ .run = review, .arg = group };
    group->promotion_wait = FK_NEVER;
    strlcpy(group->url_text, options->url, sizeof group->url_text);
    strlcpy(group->tls_name, or_empty(options->tls_name), sizeof group->tls_name);
    strlcpy(group->client_name, or_empty(options->client_name), sizeof group->client_name);
    strlcpy(group->last_primary, or_empty(options->last_primary), sizeof group->last_primary);
    fk__redis_url_parse_for_sentinels(&group->url, options->url);

    int err = group->url.tls && !options->tls
                  ? fk_tls_new_client(&group->own_tls, &(fk_tls_options){ 0 })
                  : 0;
    group->options = (fk_redis_options){ .tls = options->tls ? options->tls : group->own_tls,
                                         .tls_name = group->tls_name,
                                         .client_name = group->client_name,
                                         .timeout = SENTINEL_TIMEOUT };
    for (int i = 0; !err && i < group->url.host_count; i++)
        add_sentinel(group, fk__redis_url_address(&group->url, i), FK_NEVER);
    if (err || group->count < (size_t)group->url.host_count) {
        free_group(group);
        return err ? err : -ENOMEM;
    }
    fk_timer_start(loop, &group->poll, SEARCH_INTERVAL);
    *out = group;
    return 0;
}

static struct sentinel_group *find_group(const fk_loop *loop, const fk_redis_options *options)
{
    struct sentinel_group *group;

    pthread_mutex_lock(&groups_lock);
    LIST_FOREACH (group, &groups, in_groups)
        if (group->loop == loop && group->given_tls == options->tls &&
            strcmp(group->url_text, options->url) == 0 &&
            strcmp(group->tls_name, or_empty(options->tls_name)) == 0)
            break;
    pthread_mutex_unlock(&groups_lock);
    return group;
}

int fk__sentinels_join(fk__sentinel_client *client)
{
    fk__link *link = client->link;
    struct sentinel_group *group = find_group(link->loop, link->options);

    if (!group) {
        int err = new_group(&group, link->loop, link->options);
        if (err)
            return err;
        pthread_mutex_lock(&groups_lock);
        LIST_INSERT_HEAD(&groups, group, in_groups);
        pthread_mutex_unlock(&groups_lock);
    }
    LIST_INSERT_HEAD(&group->clients, client, in_group);
    group->promotion_wait =
        MAX(MIN(group->promotion_wait, link->options->timeout / 2), MIN_PROMOTION_WAIT);
    client->group = group;
    link->primary = &group->primary;
    return 0;
}

static bool was_just_named(const struct sentinel_group *group, const char *address)
{
    for (size_t i = 0; i < group->count; i++)
        if (now(group) - group->sentinels[i]->answered_at <= FRESH_TIME &&
            strcmp(answer_of(group->sentinels[i]), address) == 0)
            return true;
    return false;
}

/* If the network has just come back, the links to the Sentinels may back off for seconds more. */
static void hurry_sentinels(struct sentinel_group *group)
{
    poll_soon(group);
    if (now(group) - group->hurried_at < ANSWER_WAIT)
        return;
    group->hurried_at = now(group);
    for (size_t i = 0; i < group->count; i++)
        if (group->sentinels[i]->questions.state != FK__LINK_UP)
            fk__link_restart(&group->sentinels[i]->questions);
}

bool fk__sentinels_confirm(fk__sentinel_client *client)
{
    struct sentinel_group *group = client->group;
    const fk__link *link = client->link;
    bool joins_others = link->attempts == 1 && is_reached(group);

    /* Without a first answer, the address is the last resort from the options. */
    if (joins_others || !group->first_answer_at || was_just_named(group, link->address))
        return true;
    if (client->confirming_since < link->attempted_at) {
        client->confirming_since = now(group);
        hurry_sentinels(group);
    }
    return now(group) - client->confirming_since >= ANSWER_WAIT;
}

void fk__sentinels_leave(fk__sentinel_client *client)
{
    struct sentinel_group *group = client->group;
    if (!group)
        return;

    client->group = NULL;
    client->link->primary = NULL;
    fk_task_cancel(&client->on_change);
    LIST_REMOVE(client, in_group);
    if (!LIST_EMPTY(&group->clients))
        return;
    pthread_mutex_lock(&groups_lock);
    LIST_REMOVE(group, in_groups);
    pthread_mutex_unlock(&groups_lock);
    free_group(group);
}

void fk__sentinels_ask(fk__sentinel_client *client)
{
    if (client->group)
        poll_soon(client->group);
}
