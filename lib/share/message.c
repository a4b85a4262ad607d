/* Keeping a topic's message. */
#include <fyke/topic.h>

static int keep(void *copy)
{
    fk_topic_message *message = copy;
    int err = fk_keep(&message->topic, message->topic);

    if (!err && (err = fk_keep(&message->bytes, message->bytes)))
        fk_drop(&message->topic);
    return err;
}

static void drop(void *kept)
{
    fk_topic_message *message = kept;

    fk_drop(&message->topic);
    fk_drop(&message->bytes);
}

const fk_type fk_topic_message_type = {
    .name = "topic message", .size = sizeof(fk_topic_message), .keep = keep, .drop = drop
};
